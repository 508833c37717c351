"""The fireworks of a campaign's tasks: one for each attempt, deleted once it has ended."""

from hullward.db import store
from hullward.db.campaigns import Outcome, count_loss, settle
from hullward.flows.launch import recovery
from hullward.flows.launch.pad import launchpad
from hullward.schemas import Task
from hullward.settings import load_settings


def collect(campaign: str) -> set[str]:
    """Account for the fireworks that have ended and delete them. Returns the tasks that still have one."""
    pad, lease, ended, alive = launchpad(), load_settings().lease, [], {}
    fireworks = list(pad.fireworks.find({"spec.hullward.campaign": campaign}, recovery.FIELDS))
    workflows = {
        w["nodes"][0]: w for w in pad.workflows.find({"metadata.campaign": campaign}, ["nodes", "locked"])
    }
    for firework in fireworks:
        tags, state = firework["spec"]["hullward"], firework["state"]
        workflow = workflows.get(firework["fw_id"])
        if state in recovery.ENDED:
            # A lock means that its worker is still writing.
            over = not (workflow and "locked" in workflow) or recovery.is_abandoned(pad, firework, lease)
        elif state in recovery.TAKEN:
            over = recovery.is_abandoned(pad, firework, lease)
        else:
            over = workflow is None
        if not over:
            alive[firework["fw_id"]] = tags["task"]
            continue
        ended.append(firework["fw_id"])
        text = recovery.failure_text(pad, firework) if state == "FIZZLED" else recovery.LOST
        if recovery.is_interruption(text):
            count_loss(tags["task"], tags["attempt"])
        else:
            settle([(tags["task"], tags["attempt"], Outcome(cause="error", message=text))])
    pad.launches.delete_many({"fw_id": {"$in": ended}})
    pad.fireworks.delete_many({"fw_id": {"$in": ended}})
    pad.workflows.delete_many({"metadata.campaign": campaign, "nodes": {"$nin": list(alive)}})
    lost = {"campaign": campaign, "state": "open", "losses": {"$gte": recovery.MAX_LOSSES}}
    advice = "its workers kept dying; check their wall time and memory"
    store.update(Task, lost, state="failed", cause="lost", message=advice)
    return set(alive.values())


def withdraw(campaign: str) -> None:
    """Take back what no worker has started. The tasks stay open."""
    launchpad().fireworks.delete_many({"spec.hullward.campaign": campaign, "state": "READY"})
