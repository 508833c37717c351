"""Setting up a campaign, changing its budget, and letting it go on."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hullward.db import store
from hullward.db.campaigns import change_state, find_campaign
from hullward.errors import InputError
from hullward.flows.campaigns.loop import make_loop
from hullward.flows.campaigns.settings import CampaignSettings, read_campaign
from hullward.progress import log
from hullward.schemas import Campaign, Task

_ANOTHER = "Give this one a new name: it will reuse every label that applies"


def init(file: Path) -> str:
    """Store the campaign that a file describes, or change the budget of one that exists. Returns its name."""
    settings = read_campaign(file)
    name, values = settings.name, settings.model_dump(exclude_none=True)
    if not (existing := store.find(Campaign, name)):
        frozen = make_loop(settings, {}).freeze()
        if not (settings.screen and settings.screen.replay):
            engine = settings.engine.request("accurate").engine(settings.elements)
            frozen |= {
                "title": engine.title,
                "is_dft": engine.is_dft,
                "potential": getattr(engine, "model", None),
            }
        return store.save(
            Campaign(id=name, settings=values, frozen=frozen, files=settings.digest, state="running")
        )
    before = CampaignSettings(**existing.to_mongo().to_dict()["settings"])
    kept, written = dict(_flat(before.model_dump())), dict(_flat(settings.model_dump(exclude_unset=True)))
    for key, value in _flat(settings.model_dump(exclude={"budget"})):
        if key not in kept or (key in written and kept[key] != value):
            raise InputError(
                f"the campaign {name!r} exists with another {key}, and only its budget can change. {_ANOTHER}"
            )
        if kept[key] != value:
            log.warning("The file leaves out %s, so the campaign keeps its own: %s", key, kept[key])
    if existing.files not in (None, settings.digest):
        raise InputError(f"a file of the campaign {name!r} has changed since it was set up. {_ANOTHER}")
    if before.budget != settings.budget:
        store.update(Campaign, {"_id": name}, **{"settings.budget": values["budget"]})
        change_state(name, "finished", "running")
    return name


def _flat(sections: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, section in sections.items():
        if isinstance(section, dict):
            yield from ((f"{name}.{key}", value) for key, value in section.items())
        else:
            yield name, section


def adopt(settings: CampaignSettings, frozen: dict[str, Any]) -> str:
    """Store a campaign that a flow runs, or give it these settings. Returns its name."""
    fields = {"settings": settings.model_dump(exclude_none=True), "frozen": frozen, "in_flow": True}
    store.save(Campaign(id=settings.name, state="running", **fields))
    store.update(Campaign, {"_id": settings.name}, **fields)
    return settings.name


def resume(name: str | None) -> str:
    """End a pause, and say how the campaign stands."""
    campaign = find_campaign(name).id
    change_state(campaign, "paused", "running")
    return f"{campaign}: {find_campaign(campaign).state}"


def retry(name: str | None, cause: str | None) -> int:
    """Open the tasks that were given up again, or those with one cause, and return how many."""
    campaign = find_campaign(name).id
    failed = {"campaign": campaign, "state": "failed", **({"cause": cause} if cause else {})}
    if count := store.update(Task, failed, state="open", failures=0, losses=0):
        change_state(campaign, "finished", "running")
    return count
