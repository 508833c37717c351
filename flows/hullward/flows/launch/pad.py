"""The LaunchPad, and flows as its workflows."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fireworks import FiretaskBase, FWAction, LaunchPad, Workflow, explicit_serialize
from jobflow import Flow, Job
from jobflow.managers.fireworks import JobFiretask, flow_to_workflow
from monty.json import MontyDecoder, jsanitize
from pymongo.errors import PyMongoError

from hullward.db.claims import this_process
from hullward.db.connection import TIMEOUT_MS, database, secret_uri
from hullward.flows.launch.job_store import is_atomate2, job_store
from hullward.progress import log
from hullward.settings import load_settings

DFT, ANALYSIS = CATEGORIES = ("dft", "analysis")
OURS = {"spec.hullward": {"$exists": True}}
_ENGINE_JOBS = {"label_batch", "label_item", "label_items"}

_open: dict[tuple[str, str, int], LaunchPad] = {}


def launchpad() -> LaunchPad:
    """The LaunchPad of the open database, set up on first use. Nothing is ever reset."""
    opened = database()
    key = (secret_uri(), opened.name, os.getpid())
    if key not in _open:
        options = {"serverSelectionTimeoutMS": TIMEOUT_MS, "journal": True}
        pad = LaunchPad(key[0], name=opened.name, uri_mode=True, strm_lvl="ERROR", mongoclient_kwargs=options)
        if "spec.hullward.campaign_1" not in pad.fireworks.index_information():
            pad.fw_id_assigner.update_one(
                {"_id": -1}, {"$max": {"next_fw_id": 1, "next_launch_id": 1}}, upsert=True
            )
            pad.tuneup()
            pad.workflows.create_index("metadata.campaign")
            pad.fireworks.create_index("spec.hullward.campaign")
        for previous in _open.values():
            previous.connection.close()
        _open.clear()
        _open[key] = pad
    return _open[key]


@explicit_serialize
class RunJob(FiretaskBase):
    """Runs a jobflow job on the database that the worker's own settings name, so it carries no password.

    The job is kept as JSON text, since FireWorks would turn any string that looks like a date into one.
    """

    required_params = ["job"]  # noqa: RUF012

    def run_task(self, fw_spec: dict[str, Any]) -> FWAction:
        if self.launchpad.db.name != database().name or not database().fireworks.find_one(
            {"fw_id": self.fw_id, "spec._tasks.job": self["job"]}
        ):
            raise RuntimeError("this worker's hullward settings name another database than its LaunchPad")
        job = json.loads(self["job"], cls=MontyDecoder)
        log.info("Firework %d: %s", self.fw_id, job.name)
        with _heartbeat(self.launchpad, self.fw_id):
            action: FWAction = JobFiretask(job=job, store=job_store()).run_task(fw_spec)
        for workflow in (*action.detours, *action.additions):
            _adopt(workflow, fw_spec["hullward"])
        return action


def to_workflow(flow: Flow | Job, /, **tags: Any) -> Workflow:
    """The flow as a workflow. `tags` go into its metadata, and into each firework's `spec.hullward`."""
    return _adopt(flow_to_workflow(flow, name=flow.name, metadata=tags), tags)


def _adopt(workflow: Workflow, tags: dict[str, Any]) -> Workflow:
    for firework in workflow.fws:
        job = firework.tasks[0]["job"]
        firework.tasks = [RunJob(job=json.dumps(jsanitize(job.as_dict(), strict=True, enum_values=True)))]
        firework.spec["keeps_folder"] = is_atomate2(job)
        runs_engine = is_atomate2(job) or job.function.__name__ in _ENGINE_JOBS
        firework.spec.setdefault("_category", DFT if runs_engine else ANALYSIS)
        # First come, first served. FireWorks would take the newest, and a queue that is kept full would
        # never reach its oldest.
        firework.spec.setdefault("_priority", -time.time())
        firework.spec["hullward"] = tags
    return workflow


@contextmanager
def _heartbeat(pad: LaunchPad, fw_id: int) -> Iterator[None]:
    """Show that this launch lives.

    FireWorks' own pings come hourly unless configured, and end at the first fault.
    """
    launch = pad.launches.find_one_and_update(
        {"fw_id": fw_id, "state": "RUNNING"}, {"$set": {"process": this_process()}}, sort=[("launch_id", -1)]
    )
    stop, interval = threading.Event(), load_settings().lease / 10

    def beat() -> None:
        while launch and not stop.wait(interval):
            with suppress(PyMongoError, ValueError):
                pad.ping_launch(launch["launch_id"])

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
