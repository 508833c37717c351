"""One tick of a campaign: bookkeeping only, safe to run at any time, twice at once, or to kill.

Tasks are the record. Fireworks are disposable: each open task has at most one, made anew for every
attempt and deleted when it has ended, so the queue never grows with the campaign's age.
"""

import math
from typing import Any

from fireworks import LaunchPad

from hullward.db import store
from hullward.db.campaigns import Tally, tallies
from hullward.db.claims import Claims
from hullward.flows.campaigns import jobs
from hullward.flows.campaigns.settings import Budget
from hullward.flows.launch import recovery
from hullward.flows.launch.pad import launchpad, to_workflow
from hullward.flows.launch.submit import add_workflows
from hullward.schemas import Campaign, Round, Task
from hullward.settings import load_settings

STRAGGLERS = 0.2  # the share of a batch that the next round does not wait for


def tick(name: str) -> str:
    """Advance the campaign, and say in a line what was done."""
    with Claims() as claims:
        if not claims.take([f"campaign {name}"]):
            return "another tick is at work"
        campaign, pad = store.load(Campaign, name), launchpad()
        budget = Budget(**campaign.settings["budget"])
        queued = _collect(pad, name)
        _give_up(name, budget)
        if campaign.state != "running":
            _withdraw(pad, name)
            return f"{campaign.state}{f': {campaign.reason}' if campaign.reason else ''}"
        # Read before the tallies: a plan that is done has opened all its tasks.
        plan = store.collection(Task).find_one({"campaign": name, "kind": "plan"}, sort=[("round", -1)])
        rounds = tallies(name)
        if reason := _advance(name, budget, plan, rounds, len(queued)):
            store.collection(Campaign).update_one(
                {"_id": name, "state": "running"}, {"$set": {"state": "finished", "reason": reason}}
            )
            return f"finished: {reason}"
        submitted = _submit(name, budget, rounds, queued)
        return (
            f"{sum(r.done for r in rounds)} labels, {sum(r.found for r in rounds)} finds, "
            f"{len(queued) + submitted} in the queue ({submitted} new)"
        )


def _collect(pad: LaunchPad, name: str) -> set[str]:
    """Account for the fireworks that have ended and delete them. Returns the tasks that still have one."""
    lease, ended, alive = load_settings().lease, [], {}
    fireworks = list(pad.fireworks.find({"spec.hullward.campaign": name}, recovery.FIELDS))
    workflows = {
        w["nodes"][0]: w for w in pad.workflows.find({"metadata.campaign": name}, ["nodes", "locked"])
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
        if not recovery.is_interruption(text):
            jobs.count_failure(tags["task"], tags["attempt"], "error", text)
        else:
            # Changes nothing if the job got as far as writing its result.
            unfinished = {"_id": tags["task"], "state": "open", "attempt": tags["attempt"]}
            store.collection(Task).update_one(unfinished, {"$inc": {"attempt": 1, "losses": 1}})
    pad.launches.delete_many({"fw_id": {"$in": ended}})
    pad.fireworks.delete_many({"fw_id": {"$in": ended}})
    pad.workflows.delete_many({"metadata.campaign": name, "nodes": {"$nin": list(alive)}})
    return set(alive.values())


def _give_up(name: str, budget: Budget) -> None:
    tasks, still_open = store.collection(Task), {"campaign": name, "state": "open"}
    tasks.update_many({**still_open, "failures": {"$gt": budget.retries}}, {"$set": {"state": "failed"}})
    lost = {
        "state": "failed",
        "cause": "lost",
        "message": "its workers kept dying; check their wall time and memory",
    }
    tasks.update_many({**still_open, "losses": {"$gte": recovery.MAX_LOSSES}}, {"$set": lost})


def _withdraw(pad: LaunchPad, name: str) -> None:
    """Take back what no worker has started. The tasks stay open."""
    pad.fireworks.delete_many({"spec.hullward.campaign": name, "state": "READY"})


def _hours_left(budget: Budget, rounds: list[Tally]) -> float:
    return (budget.core_hours or math.inf) - sum(r.core_seconds for r in rounds) / 3600


def _reason_to_stop(name: str, budget: Budget, rounds: list[Tally]) -> str | None:
    if _hours_left(budget, rounds) <= 0:
        return "the core hours are spent"
    if sum(r.tasks for r in rounds) >= budget.labels:
        return "the labels are spent"
    closed = [r for r in rounds if not r.open][-budget.patience :]
    # A round chosen with no model says nothing about what is left to find.
    guided = {"campaign": name, "number": {"$in": [r.number for r in closed]}, "model": {"$exists": True}}
    if (
        not any(r.found for r in closed)
        and store.collection(Round).count_documents(guided) == budget.patience
    ):
        return f"the last {budget.patience} rounds found nothing"
    return None


def _advance(
    name: str, budget: Budget, plan: dict[str, Any] | None, rounds: list[Tally], queued: int
) -> str | None:
    """Open the next round if its time has come. Returns the reason if the campaign is over."""
    if plan and plan["state"] != "done":
        return None
    waiting = sum(r.open for r in rounds)
    reason = _reason_to_stop(name, budget, rounds)
    chose_nothing = plan is not None and (not rounds or rounds[-1].number < plan["round"])
    if not reason and chose_nothing and plan and int(plan["item"]):
        reason = "no candidate is left"
    if reason:
        if queued or (waiting and _hours_left(budget, rounds) > 0):
            return None
        # One last refit, so that the final model has learned from every label.
        if chose_nothing and plan and plan["labels_before"] == sum(r.done for r in rounds):
            return reason
        size = 0
    elif waiting <= STRAGGLERS * budget.batch:
        size = min(budget.batch, budget.labels - sum(r.tasks for r in rounds))
    else:
        return None
    task = jobs.new_task(name, plan["round"] + 1 if plan else 1, "plan", str(size))
    store.insert_missing(Task, [{**task, "labels_before": sum(r.done for r in rounds)}])
    return None


def _submit(name: str, budget: Budget, rounds: list[Tally], queued: set[str]) -> int:
    """Queue the open tasks that have no firework, as far as the cap and the hours allow."""
    room = budget.queue - len(queued)
    hours, done = _hours_left(budget, rounds), sum(r.done for r in rounds)
    if budget.core_hours and (spent := sum(r.core_seconds for r in rounds) / 3600):
        # As many as the hours left would pay for, at the mean cost so far.
        room = min(room, math.ceil(hours * max(done, 1) / spent) - len(queued))
    unsent = {"campaign": name, "state": "open", "_id": {"$nin": list(queued)}}
    tasks = list(store.collection(Task).find({**unsent, "kind": "plan"}))
    if room > 0:
        tasks += store.collection(Task).find({**unsent, "kind": "label"}).sort("round").limit(room)
    workflows = []
    for task in tasks:
        if task["kind"] == "plan":
            step = jobs.plan_round(name, task["round"], int(task["item"]))
            step.config.manager_config["_priority"] = 0  # ahead of the rest, whose priorities are negative
        else:
            step = jobs.label_item(task["_id"], task["attempt"])
        step.name = f"{name}: {'round ' + str(task['round']) if task['kind'] == 'plan' else task['item']}"
        workflows.append(to_workflow(step, campaign=name, task=task["_id"], attempt=task["attempt"]))
    if workflows:
        add_workflows(workflows)
    return len(workflows)
