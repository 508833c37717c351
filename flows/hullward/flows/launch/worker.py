"""A worker: pulls fireworks until there are none, or until its wall time runs short."""

import contextlib
import logging
import math
import multiprocessing
import os
import socket
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from fireworks import Firework, FWAction, FWorker, LaunchPad

from hullward.db.connection import patiently
from hullward.errors import HullwardError
from hullward.flows.launch import recovery
from hullward.flows.launch.pad import CATEGORIES, OURS, launchpad
from hullward.progress import log
from hullward.settings import load_settings, settings_environment

POLL = 1.0  # seconds
MARGIN = 1.5  # of the longest job so far


def remaining_walltime() -> float:
    """Seconds until SLURM ends this batch job; infinite outside one."""
    return float(os.environ.get("SLURM_JOB_END_TIME", "inf")) - time.time()


def work(
    categories: Sequence[str] = CATEGORIES,
    walltime: float | None = None,
    wait: float = 0.0,
    max_jobs: float = math.inf,
    campaign: str | None = None,
) -> int:
    """Run jobs, and return how many. An empty queue is watched for `wait` seconds."""
    pad = launchpad()
    if not campaign:
        patiently(recovery.reclaim, pad)
    # One line per job is enough; these would write more.
    for name in ("jobflow.core.job", "jobflow.managers.local"):
        logging.getLogger(name).addFilter(_is_warning)
    # Each job runs in a folder of its own, where the settings must mean the same.
    os.environ.update(settings_environment())
    deadline = time.monotonic() + (remaining_walltime() if walltime is None else walltime)
    worker = FWorker(
        f"{socket.gethostname()}-{os.getpid()}",
        list(categories),
        {"spec.hullward.campaign": campaign} if campaign else OURS,
    )
    done, longest, idle_since = 0, 0.0, time.monotonic()
    while done < max_jobs:
        start = time.monotonic()
        if start + MARGIN * longest >= deadline:
            log.info("Too little wall time is left for another job")
            break
        if _run_one(worker):
            idle_since = time.monotonic()
            done, longest = done + 1, max(longest, idle_since - start)
        elif time.monotonic() - idle_since >= wait:
            break
        else:
            time.sleep(POLL)
    return done


@contextlib.contextmanager
def helpers(count: int, campaign: str) -> Iterator[None]:
    """Further workers for a campaign, which last as long as this block and this process."""
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=_help, args=(campaign,)) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.terminate()
            process.join()


def _help(campaign: str) -> None:
    parent = multiprocessing.parent_process()
    with contextlib.suppress(KeyboardInterrupt):
        while parent and parent.is_alive():
            work(wait=POLL, max_jobs=1, campaign=campaign)


def _is_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING


def _run_one(worker: FWorker) -> bool:
    """Take a firework, run it and record its end. False if there was none.

    FireWorks' own Rocket would swallow Ctrl-C, and would record a finished job as failed if the database
    were away at that moment.
    """
    if not patiently(_has_work, worker):
        return False
    scratch, started_in = load_settings().scratch, Path.cwd()
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="hullward-launch-", dir=scratch) as folder,
        contextlib.chdir(folder),
    ):
        firework, launch_id = patiently(_check_out, worker, folder)
        if firework is None:
            return False
        try:
            (task,) = firework.tasks
            task.launchpad, task.fw_id = launchpad(), firework.fw_id
            if firework.spec.get("keeps_folder"):
                os.chdir(tempfile.mkdtemp(prefix=f"launcher_{firework.fw_id}_", dir=started_in))
            action = task.run_task(firework.spec)
        except BaseException as error:
            stored = {"_exception": {"_stacktrace": traceback.format_exc(), "_details": None}}
            if isinstance(error, recovery.OUTAGES):
                log.warning("Firework %d lost the database, and will run again", firework.fw_id)
            elif isinstance(error, Exception):
                said = error if isinstance(error, HullwardError) else traceback.format_exc().strip()
                log.warning("Firework %d failed: %s", firework.fw_id, said)
            _record(firework, launch_id, FWAction(stored_data=stored, exit=True), "FIZZLED")
            if not isinstance(error, Exception):
                raise
        else:
            _record(firework, launch_id, action, "COMPLETED")
    return True


def _has_work(worker: FWorker) -> bool:
    pad = launchpad()
    # FireWorks would wait five minutes for each lock that a dead worker holds, and then go on without.
    recovery.break_locks(pad, recovery.SUBMITTED)
    while not pad.run_exists(worker):
        if not recovery.reclaim(pad):
            return False
    return True


def _check_out(worker: FWorker, folder: str) -> tuple[Firework | None, int]:
    with _writing() as pad:
        taken: tuple[Firework | None, int] = pad.checkout_fw(worker, folder)
        return taken
    return None, 0


def _record(firework: Firework, launch_id: int, action: FWAction, state: str) -> None:
    def write() -> None:
        with _writing() as pad:
            recovery.break_locks(pad, {"nodes": firework.fw_id})
            # Unless this worker was taken for dead, and the job has been handed out again.
            if pad.fireworks.find_one({"fw_id": firework.fw_id, "launches": launch_id}, ["_id"]):
                pad.complete_launch(launch_id, action, state)

    patiently(write)


@contextlib.contextmanager
def _writing() -> Iterator[LaunchPad]:
    """The LaunchPad, for a write that may find its firework removed."""
    pad = launchpad()
    try:
        yield pad
    except (ValueError, RuntimeError) as error:
        # FireWorks wraps whatever stops it from updating a workflow.
        if isinstance(error.__context__, recovery.OUTAGES):
            raise error.__context__ from None
        log.warning("A launch could not be recorded: %s", str(error).strip().splitlines()[-1])
    finally:
        # FireWorks keeps a copy of every launch for as long as the LaunchPad object lives.
        pad.backup_launch_data.clear()
