"""Setting up, pausing and driving a campaign."""

import time
from pathlib import Path

from hullward.db import store
from hullward.db.campaigns import campaign_status, find_campaign
from hullward.db.connection import patiently
from hullward.errors import InputError
from hullward.progress import log
from hullward.schemas import Campaign, Task


def init(file: Path) -> str:
    """Store the campaign that a file describes, or change the budget of one that exists. Returns its name."""
    from hullward.flows.campaigns.loop import make_loop
    from hullward.flows.campaigns.settings import read_campaign

    settings = read_campaign(file)
    values = settings.model_dump(exclude_none=True)
    existing = store.collection(Campaign).find_one({"_id": settings.name})
    if existing is None:
        frozen = make_loop(settings, {}).freeze()
        return store.save(Campaign(id=settings.name, settings=values, frozen=frozen, state="running"))
    if changed := [
        key
        for key in sorted({*values, *existing["settings"]} - {"budget"})
        if values.get(key) != existing["settings"].get(key)
    ]:
        raise InputError(
            f"the campaign {settings.name!r} exists with another {changed[0]!r}, "
            "and only its budget can change. "
            "Give this one a new name: it will reuse every label that applies"
        )
    if values != existing["settings"]:
        store.collection(Campaign).update_one({"_id": settings.name}, {"$set": {"settings": values}})
        _change_state(settings.name, "finished", "running")
    return settings.name


def pause(name: str | None) -> str:
    """Hand out no more work, and say how the campaign stands. What has started runs to its end."""
    from hullward.flows.campaigns.tick import tick

    campaign = find_campaign(name).id
    _change_state(campaign, "running", "paused")
    tick(campaign)
    return f"{campaign}: {find_campaign(campaign).state}"


def resume(name: str | None) -> str:
    campaign = find_campaign(name).id
    _change_state(campaign, "paused", "running")
    return f"{campaign}: {find_campaign(campaign).state}"


def retry(name: str | None, cause: str | None) -> int:
    """Open the tasks that were given up again, and return how many."""
    campaign = find_campaign(name).id
    failed = {"campaign": campaign, "state": "failed", **({"cause": cause} if cause else {})}
    count = (
        store.collection(Task)
        .update_many(failed, {"$set": {"state": "open", "failures": 0, "losses": 0}})
        .modified_count
    )
    if count:
        _change_state(campaign, "finished", "running")
    return count


def run(name: str | None, interval: float, workers: int | None) -> None:
    """Tick until the campaign ends, is paused or stalls.

    The work is done by `workers` processes, this one among them: by default enough to fill the cores.
    """
    from hullward.flows.campaigns.loop import load_loop
    from hullward.flows.campaigns.tick import tick
    from hullward.flows.launch.worker import helpers, work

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


def _change_state(name: str, before: str, after: str) -> None:
    store.collection(Campaign).update_one(
        {"_id": name, "state": before}, {"$set": {"state": after}, "$unset": {"reason": ""}}
    )
