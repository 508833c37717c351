"""A campaign on a queue. A tick is bookkeeping only: safe to run at any time, twice at once, or to kill.

Tasks are the record. Fireworks are disposable: each open task has at most one, made anew for every
attempt and deleted when it has ended, so the queue never grows with the campaign's age.
"""

import time

from hullward.db import store
from hullward.db.campaigns import Document, campaign_status, change_state, find_campaign
from hullward.db.claims import Claims
from hullward.db.connection import patiently
from hullward.flows.campaigns import jobs
from hullward.flows.campaigns.loop import load_loop
from hullward.flows.campaigns.rounds import Budget, Progress
from hullward.flows.launch.pad import to_workflow
from hullward.flows.launch.submit import add_workflows
from hullward.flows.launch.tasks import collect, withdraw
from hullward.flows.launch.worker import helpers, work
from hullward.progress import log
from hullward.schemas import Campaign

STRAGGLERS = 0.2  # the share of a batch that the next round does not wait for


def tick(name: str) -> str:
    """Advance the campaign, and say in a line what was done."""
    with Claims() as claims:
        if not claims.take([f"campaign {name}"]):
            return "another tick is at work"
        campaign = store.load(Campaign, name)
        progress = Progress(campaign, Budget(**campaign.settings["budget"]), collect(name))
        if campaign.state != "running":
            withdraw(name)
            return f"{campaign.state}{f': {campaign.reason}' if campaign.reason else ''}"
        if reason := progress.advance(STRAGGLERS):
            return f"finished: {reason}"
        due = progress.due(progress.budget.queue)
        _submit(name, due)
        return (
            f"{progress.done} labels, {sum(r.found for r in progress.rounds)} finds, "
            f"{len(progress.busy) + len(due)} in the queue ({len(due)} new)"
        )


def _submit(name: str, tasks: list[Document]) -> None:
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


def pause(name: str | None) -> str:
    """Hand out no more work, and say how the campaign stands. What has started runs to its end."""
    campaign = find_campaign(name).id
    change_state(campaign, "running", "paused")
    tick(campaign)
    return f"{campaign}: {find_campaign(campaign).state}"


def run(name: str | None, interval: float, workers: int | None) -> None:
    """Tick until the campaign ends, is paused or stalls.

    The work is done by `workers` processes, this one among them: by default enough to fill the cores.
    """
    campaign, said = find_campaign(name).id, None
    count = load_loop(campaign).workers() if workers is None else workers
    with helpers(count - 1, campaign):
        while True:
            if (line := patiently(tick, campaign)) != said:
                log.info("%s: %s", campaign, said := line)
            status = patiently(campaign_status, campaign)
            if status["state"] != "running" and (count < 2 or "running" not in status["queue"]):
                return
            if not (count and work(campaign=campaign)):
                time.sleep(interval)
