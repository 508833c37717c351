"""A screen's steps become studies, a data set's details become fields, and the last screen gets a name."""

from hullward.schemas.base import content_id
from hullward.schemas.migrations import Stored
from hullward.schemas.migrations.stored import Document


def migrate(stored: Stored) -> None:
    fields = {f"details.{key}": key for key in ("prototype", "scale", "computed")}
    stored["datasets"].update_many({"details.prototype": {"$exists": True}}, {"$rename": fields})
    stored["datasets"].update_many({"details": {}}, {"$unset": {"details": ""}})
    _steps(stored)
    _last_screen(stored)
    for screen in stored["screens"].find({"labels": {"$exists": False}}):
        model = stored["models"].find_one({"_id": screen["model"]}) or {}
        dataset = stored["datasets"].find_one({"_id": model.get("dataset")}) or {}
        about = {"labels": dataset.get("name", ""), "prototype": dataset.get("prototype", {}).get("name", "")}
        stored["screens"].update_one({"_id": screen["_id"]}, {"$set": about, "$unset": {"used": ""}})
    # Version 1 judged every crystal by our own energy.
    ours = {
        "source": {"$cond": ["$labelled", "label", "prediction"]},
        "e_form_reference_scale": "$e_form",
        "e_above_reference_hull": "$e_above_hull",
    }
    stored["candidates"].update_many({"source": {"$exists": False}}, [{"$set": ours}])


def _steps(stored: Stored) -> None:
    def study(result: Document, **fields: object) -> Document:
        return {key: result.get(key) for key in ("_id", "created", "arrays")} | fields

    stored.insert("predictions", (study(r, **r["inputs"]) for r in stored.results("predictions")))
    stored.insert(
        "hull_energies",
        (study(r, release=r["inputs"].pop("version", None), **r["inputs"]) for r in stored.results("hull")),
    )
    stored.insert(
        "trends",
        (
            study(r, predictions=content_id("predictions", r["inputs"]), **r["values"])
            for r in stored.results("analysis")
        ),
    )
    for r in stored.results("proposal"):
        crystals = [candidate["sites"] for candidate in r["values"]["crystals"]]
        asked = {key: r["inputs"][key] for key in ("screen", "size")}
        stored.insert("proposals", [study(r, crystals=crystals, **asked)])
    # The newest curve of each name is the first to be given it.
    for r in sorted(stored.results("learning curve"), key=lambda r: r["created"], reverse=True):
        given = r["inputs"]
        asked = {"dataset": given["dataset"], "kind": given["kind"], "settings": given["options"]}
        stored.insert("learning_curves", [study(r, release=given["version"], **asked, **r["values"])])
        _name(stored, "learning_curves", r["values"]["name"], r["_id"], r["created"])


def _last_screen(stored: Stored) -> None:
    own = {"_id": {"$nin": stored["rounds"].distinct("screen")}, "used": {"$exists": True}}
    if last := stored["screens"].find_one(own, sort=[("used", -1)]):
        _name(stored, "screens", "last", last["_id"], last["used"])


def _name(stored: Stored, kind: str, name: str, target: str, when: object) -> None:
    named = {"kind": kind, "name": name, "target": target, "created": when, "updated": when}
    stored.insert("names", [{"_id": content_id(kind, name), **named}])
