"""Recovery from workers that died.

FireWorks records a job's end in several writes: the launch, a lock on the workflow, each firework that
changes, the workflow, and the lock's release. A worker may have been killed between any two.
"""

import time
from datetime import UTC, datetime, timedelta
from typing import Any

from fireworks import LaunchPad
from pymongo import errors

from hullward.db.claims import has_ended
from hullward.db.server import DatabaseAway
from hullward.flows.launch.pad import OURS
from hullward.progress import log
from hullward.schemas.base import now
from hullward.settings import load_settings

MAX_LOSSES = 20  # a job that kills its worker, or outlasts every wall time, is given up at last
LOCK_PATIENCE = 10.0  # seconds; a living worker holds a workflow's lock for milliseconds
LOST = "its worker was lost"
TAKEN, ENDED = ("RESERVED", "RUNNING"), ("COMPLETED", "FIZZLED")
FIELDS = [
    "fw_id",
    "state",
    "updated_on",
    "launches",
    "archived_launches",
    "spec.hullward",
    "spec._exception_details",
]
SUBMITTED = {"metadata.campaign": None}  # the workflows that no campaign sees to

# No fault of the job's: the database went away, or the worker was told to stop.
OUTAGES = (errors.ConnectionFailure, errors.CursorNotFound, DatabaseAway)
_INTERRUPTIONS = {LOST, "KeyboardInterrupt", "SystemExit"} | {
    f"{kind.__module__}.{kind.__name__}"
    for kind in (*vars(errors).values(), DatabaseAway)
    if isinstance(kind, type) and issubclass(kind, OUTAGES)
}

Document = dict[str, Any]


def is_stale(when: str | datetime, lease: float) -> bool:
    """FireWorks stores times as text or as dates, in UTC."""
    moment = datetime.fromisoformat(when) if isinstance(when, str) else when
    return now() - moment.replace(tzinfo=moment.tzinfo or UTC) > timedelta(seconds=lease)


def last_launch(pad: LaunchPad, firework: Document) -> Document:
    """The launch of the firework's present attempt; empty if it has none."""
    current = {"fw_id": firework["fw_id"], "launch_id": {"$nin": firework.get("archived_launches", [])}}
    fields = ["state", "state_history", "process", "action.stored_data._exception"]
    return pad.launches.find_one(current, fields, sort=[("launch_id", -1)]) or {}


def is_abandoned(pad: LaunchPad, firework: Document, lease: float) -> bool:
    """Whether no worker will touch this firework, which one has taken, again."""
    launch = last_launch(pad, firework)
    if not launch:
        return is_stale(firework["updated_on"], lease)
    if launch["state"] == "RESERVED":  # it waits in a batch queue
        return False
    if "process" in launch and has_ended(launch["process"]):
        return True
    last = launch["state_history"][-1]
    return is_stale(last.get("updated_on") or last["created_on"], lease)


def failure_text(pad: LaunchPad, firework: Document) -> str:
    """The last line of the traceback that a fizzled firework left."""
    stored = (last_launch(pad, firework).get("action") or {}).get("stored_data", {})
    # A firework that could not even be loaded has no launch.
    exception = stored.get("_exception") or firework["spec"].get("_exception_details", {})
    lines = exception.get("_stacktrace", "").strip().splitlines()
    return lines[-1][:500] if lines else LOST


def is_interruption(text: str) -> bool:
    """Whether a `failure_text` tells of something that says nothing about the job."""
    return text.partition(":")[0] in _INTERRUPTIONS


def reclaim(pad: LaunchPad) -> int:
    """Set the submitted flows going again whose workers died, and return how many those were.

    A firework that has failed for good gets the field `failure`, which FireWorks drops on a rerun.
    """
    lease, count = load_settings().lease, break_locks(pad, SUBMITTED)
    unsettled = {
        **OURS,
        "spec.hullward.campaign": None,
        "state": {"$in": [*TAKEN, "FIZZLED"]},
        "failure": None,
    }
    for firework in list(pad.fireworks.find(unsettled, FIELDS)):
        unlocked = {"nodes": firework["fw_id"], "locked": None}
        seen = {key: firework[key] for key in ("fw_id", "state", "updated_on")}
        ending, taken = last_launch(pad, firework).get("state"), firework["state"] in TAKEN
        if ending == "COMPLETED" or (taken and ending == "FIZZLED" and firework["launches"]):
            # Only the workflow has yet to learn of it. That does no harm if its worker is about to tell.
            count += _mend(pad, unlocked)
        elif not taken or is_abandoned(pad, firework, lease):
            text = failure_text(pad, firework)
            again = is_interruption(text) and len(firework["archived_launches"]) < MAX_LOSSES
            if again or taken:
                count += _mend(pad, unlocked, seen, again)
            else:
                pad.fireworks.update_one(seen, {"$set": {"failure": text}})
    # Ctrl-C amid the writes releases the lock.
    going = {**SUBMITTED, "state": {"$in": ["READY", *TAKEN]}}
    awaited = [
        int(fw_id)
        for workflow in pad.workflows.find(going, ["fw_states"])
        for fw_id, state in workflow["fw_states"].items()
        if state in {"READY", *TAKEN}
    ]
    for fw_id in pad.fireworks.distinct("fw_id", {**OURS, "fw_id": {"$in": awaited}, "state": "COMPLETED"}):
        count += _mend(pad, {"nodes": fw_id, "locked": None})
    return count


def break_locks(pad: LaunchPad, among: Document) -> int:
    """Mend those workflows whose lock outlasts all patience, and return how many they were."""
    lease, count = load_settings().lease, 0
    for found in list(pad.workflows.find({**among, "locked": {"$exists": True}}, ["nodes"])):
        if not pad.fireworks.find_one({**OURS, "fw_id": {"$in": found["nodes"]}}, ["_id"]):
            continue
        # FireWorks asks only whether the field exists, so it can say since when the lock has been seen.
        pad.workflows.update_one({"_id": found["_id"], "locked": True}, {"$set": {"locked": now()}})
        held = pad.workflows.find_one({"_id": found["_id"], "locked": {"$type": "date"}}, ["locked"])
        pause, deadline = 0.01, time.monotonic() + LOCK_PATIENCE
        while held and pad.workflows.find_one(held, ["_id"]):
            if time.monotonic() > deadline or is_stale(held["locked"], lease):
                count += _mend(pad, held)
                break
            time.sleep(pause := min(2 * pause, 0.5))
    return count


def _mend(pad: LaunchPad, which: Document, lost: Document | None = None, again: bool = True) -> bool:
    """Lock a workflow, and bring it and its fireworks in line with their launches.

    `lost` selects a firework whose attempt is over: it is queued `again`, or else fizzles. Of several
    processes one gets the lock; should it die too, the lock stays and the next one starts afresh.
    """
    workflow = pad.workflows.find_one_and_update(which, {"$set": {"locked": True}})
    if workflow is None:
        return False
    nodes, recorded = workflow["nodes"], workflow["fw_states"]
    if flow := workflow["metadata"].get("flow"):
        # Jobs that another one added, but that the workflow never came to list. They are added anew.
        pad.fireworks.delete_many({"spec.hullward.flow": flow, "fw_id": {"$nin": nodes}})
    if lost and pad.fireworks.find_one(lost, ["_id"]):
        _end_attempt(pad, lost["fw_id"], again)
    fireworks = list(pad.fireworks.find({"fw_id": {"$in": nodes}}, FIELDS))
    if len(fireworks) < len(nodes):
        # Its submission was cut short, and FireWorks cannot load it.
        pad.fireworks.update_many({"fw_id": {"$in": nodes}}, {"$set": {"state": "ARCHIVED"}})
        pad.workflows.update_one({"_id": workflow["_id"]}, {"$set": {"state": "ARCHIVED"}})
        fireworks = []
    for firework in fireworks:
        fw_id, state = firework["fw_id"], firework["state"]
        before = recorded[str(fw_id)]
        if state == "COMPLETED" and before != state:
            # FireWorks acts on a job's response only as the state changes.
            pad.fireworks.update_one({"fw_id": fw_id}, {"$set": {"state": "RUNNING"}})
        elif state in {*TAKEN, "FIZZLED"}:
            if last_launch(pad, firework).get("state") not in ENDED:
                continue
        elif before == "WAITING":
            if not firework["archived_launches"]:
                continue  # it follows its parents
        elif state == before:
            continue
        _refresh(pad, fw_id)
    pad.workflows.update_one({"_id": workflow["_id"]}, {"$unset": {"locked": ""}})
    return True


def _refresh(pad: LaunchPad, fw_id: int) -> None:
    """What the LaunchPad's `_refresh_wf` does, for a caller that holds the lock."""
    workflow = pad.get_wf_by_fw_id_lzyfw(fw_id)
    try:
        changed = workflow.refresh(fw_id)
    except ValueError as error:
        failure = f"FireWorks refused its response: {error}"
        pad.fireworks.update_one({"fw_id": fw_id}, {"$set": {"state": "FIZZLED", "failure": failure}})
    else:
        pad._update_wf(workflow, changed)


def _end_attempt(pad: LaunchPad, fw_id: int, again: bool) -> None:
    """What `mark_fizzled` and `rerun_fw` do, for a caller that holds the lock."""
    log.warning("Firework %d was cut short%s", fw_id, ", and goes back in the queue" if again else "")
    pad.launches.update_many({"fw_id": fw_id, "state": {"$in": TAKEN}}, {"$set": {"state": "FIZZLED"}})
    fields: Document = {"state": "FIZZLED", "updated_on": now()}
    if again:
        archived = pad.launches.distinct("launch_id", {"fw_id": fw_id})
        fields |= {"state": "WAITING", "launches": [], "archived_launches": archived}
    pad.fireworks.update_one({"fw_id": fw_id}, {"$set": fields})
