"""Rounds note their size, and a campaign holds its recipe and engine itself, not in a JSON file."""

from hullward.schemas.base import content_id
from hullward.schemas.migrations import Stored


def migrate(stored: Stored) -> None:
    for record in list(stored["rounds"].find({"room": {"$exists": False}}, ["campaign", "number"])):
        plan = stored["tasks"].find_one({"_id": content_id(record["campaign"], "plan", record["number"])})
        stored["rounds"].update_one(
            {"_id": record["_id"]}, {"$set": {"room": int(plan["item"] if plan else 0)}}
        )
    for campaign in list(stored["campaigns"].find({"frozen.title": {"$exists": False}})):
        engine = campaign["settings"]["engine"]["name"]
        frozen = {"title": engine, "is_dft": engine in ("qe", "vasp")}
        if run := campaign.get("frozen", {}).get("run"):
            recipe, spec, _ = stored.json(run)
            frozen |= {"recipe": recipe, "engine": spec, "model_name": campaign["_id"]}
        change = {
            "$set": {f"frozen.{key}": value for key, value in frozen.items()},
            "$unset": {"frozen.run": ""},
        }
        stored["campaigns"].update_one({"_id": campaign["_id"]}, change)
