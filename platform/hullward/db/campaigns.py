"""Where a campaign stands."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from hullward.db import store
from hullward.db.connection import database
from hullward.errors import InputError
from hullward.schemas import Campaign, Round, Task

ROUND_COLUMNS = ("round", "n_labels", "error", "model", "screen", "labels", "finds", "core_hours")


@dataclass(frozen=True)
class Tally:
    """The label tasks of one round."""

    number: int
    tasks: int
    open: int
    done: int
    found: int
    core_seconds: float


def tallies(campaign: str) -> list[Tally]:
    def count(field: str, value: Any) -> dict[str, Any]:
        return {"$sum": {"$cond": [{"$eq": [f"${field}", value]}, 1, 0]}}

    sums = {
        "tasks": {"$sum": 1},
        "open": count("state", "open"),
        "done": count("state", "done"),
        "found": count("found", True),
        "core_seconds": {"$sum": "$core_seconds"},
    }
    stages: list[dict[str, Any]] = [
        {"$match": {"campaign": campaign, "kind": "label"}},
        {"$group": {"_id": "$round", **sums}},
        {"$sort": {"_id": 1}},
    ]
    return [Tally(row.pop("_id"), **row) for row in store.collection(Task).aggregate(stages)]


def campaign_names(name: str | None) -> list[str]:
    """This one name, if there is such a campaign; with none, all names."""
    return [find_campaign(name).id] if name else sorted(store.collection(Campaign).distinct("_id"))


def find_campaign(name: str | None) -> Campaign:
    """The campaign with this name, or the only one there is."""
    names = store.collection(Campaign).distinct("_id")
    if name in names or (name is None and len(names) == 1):
        return store.load(Campaign, name or names[0])
    problem = f"there is no campaign {name!r}" if name else "name a campaign"
    raise InputError(
        f"{problem}. The database has: {', '.join(sorted(names)) or 'none (see `hullward campaign init`)'}"
    )


def campaign_status(name: str | None) -> dict[str, Any]:
    """Totals, one row per round with running sums, the queue, the finds, and the failures by cause."""
    campaign = find_campaign(name)
    tasks, mine = store.collection(Task), {"campaign": campaign.id}
    by_number = {tally.number: tally for tally in tallies(campaign.id)}
    rows, labels, finds, hours = [], 0, 0, 0.0
    for record in store.collection(Round).find(mine, {"items": 0}).sort("number"):
        if tally := by_number.get(record["number"]):
            labels, finds, hours = labels + tally.done, finds + tally.found, hours + tally.core_seconds / 3600
        fitted = {key: record.get(key) for key in ("n_labels", "error", "model", "screen")}
        rows.append(
            {"round": record["number"], **fitted, "labels": labels, "finds": finds, "core_hours": hours}
        )
    grouping = {
        "_id": {"cause": "$cause", "kind": "$kind"},
        "count": {"$sum": 1},
        "example": {"$first": "$message"},
    }
    failures = [
        {**group.pop("_id"), **group}
        for group in tasks.aggregate(
            [{"$match": {**mine, "state": "failed"}}, {"$group": grouping}, {"$sort": {"count": -1}}]
        )
    ]
    for failure in failures:
        failure["retry"] = f"hullward campaign retry {campaign.id} --cause {failure['cause']}"
    fireworks = database().fireworks.find({"spec.hullward.campaign": campaign.id}, ["state"])
    stalled = campaign.state == "running" and any(failure["kind"] == "plan" for failure in failures)
    screen = campaign.settings.get("screen")
    return {
        "name": campaign.id,
        "kind": "screen" if screen else "potential",
        "replay": screen and screen.get("replay"),
        # In eV/atom: how far above the hull a find may lie, or by how much the potential must miss it.
        "threshold": screen["max_hull"] if screen else campaign.settings["potential"]["target"],
        "state": "stalled" if stalled else campaign.state,
        "reason": "a round could not be planned" if stalled else campaign.reason,
        "budget": dict(campaign.settings["budget"]),
        "labels": labels,
        "finds": finds,
        "core_hours": hours,
        "open": sum(tally.open for tally in by_number.values()),
        "queue": dict(Counter(firework["state"].lower() for firework in fireworks)),
        "rounds": rows,
        "found": [
            task["item"]
            for task in tasks.find({**mine, "state": "done", "found": True}, ["item"]).sort("round")
        ]
        if screen
        else [],
        "failures": failures,
    }
