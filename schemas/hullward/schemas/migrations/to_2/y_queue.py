"""Queued flows of version 1 name jobs that no longer exist.

The last job of each study becomes `hullward.flows.launch.upgrade.resume`, which builds the study anew, and
its unfinished earlier jobs do nothing. Only the fireworks' tasks change, so their numbers, states and
links stay, and so do any jobs of the user's around them. Campaigns and labelling kept their jobs.
"""

import json
from collections.abc import Iterator
from typing import Any

from hullward.schemas.migrations import Stored

Document = dict[str, Any]
UPGRADE = "hullward.flows.launch.upgrade"
_LAST_JOBS = {
    *("write_report", "rank_crystals", "gather_properties", "fit_potential"),
    *("gather", "write_free_energies", "write_diagram"),
}
_LABELLING = {"label_batch", "count_labels", "store_inputs"}
_OLD = {"spec.hullward": {"$exists": True}, "spec.keeps_folder": {"$exists": False}}


def migrate(stored: Stored) -> None:
    unfinished = {"state": {"$nin": ["COMPLETED", "ARCHIVED"]}, "metadata.flow": {"$exists": True}}
    for workflow in list(stored["workflows"].find(unfinished, ["nodes", "parent_links"])):
        fireworks = stored["fireworks"].find({"fw_id": {"$in": workflow["nodes"]}, **_OLD})
        jobs, states = {}, {}
        for firework in fireworks:
            job = json.loads(firework["spec"]["_tasks"][0]["job"])
            if job["function"]["@module"].startswith("hullward.") or _name(job) == "store_inputs":
                jobs[firework["fw_id"]], states[firework["fw_id"]] = job, firework["state"]
        for last, earlier in _studies(jobs, workflow["parent_links"]):
            if _name(jobs[last]) == "fit_potential" and not earlier:
                # Its data set may be the output of a job of the user's.
                _rewrite(stored, last, jobs[last], "fit", jobs[last]["function_args"])
            elif _name(jobs[last]) != "resume":
                calls = [
                    [_name(job), job["function_args"]]
                    for job in (jobs[fw_id] for fw_id in sorted({last, *earlier}))
                    if _name(job) not in _LABELLING
                ]
                # As text, since jobflow would look up the outputs that the arguments refer to.
                _rewrite(stored, last, jobs[last], "resume", [json.dumps(calls)])
            # After the last job, which needs their arguments if this step is killed.
            for fw_id in (fw_id for fw_id in earlier if states[fw_id] != "COMPLETED"):
                _rewrite(stored, fw_id, jobs[fw_id], "skip", [])


def _name(job: Document) -> str:
    return str(job["function"]["@callable"])


def _studies(jobs: dict[int, Document], parents: dict[str, list[int]]) -> Iterator[tuple[int, set[int]]]:
    """The last job of each study, and those of ours that lead up to it."""
    earlier: dict[int, set[int]] = {}
    for last in (fw_id for fw_id, job in jobs.items() if _name(job) in {*_LAST_JOBS, "resume"}):
        earlier[last], pending = set(), [last]
        while pending:
            found = (jobs.keys() & parents.get(str(pending.pop()), [])) - earlier[last]
            earlier[last] |= found
            pending += found
    inner = set().union(*earlier.values())
    return ((last, before) for last, before in earlier.items() if last not in inner)


def _rewrite(stored: Stored, fw_id: int, job: Document, function: str, arguments: list[Any]) -> None:
    call = {"@module": UPGRADE, "@callable": function, "@bound": None}
    text = json.dumps(job | {"function": call, "function_args": arguments, "function_kwargs": {}})
    stored["fireworks"].update_one(
        {"fw_id": fw_id, "state": {"$ne": "COMPLETED"}},
        {"$set": {"spec._tasks.0.job": text, "spec._category": "analysis"}},
    )
