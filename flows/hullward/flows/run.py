"""Running a flow, in this process or on workers, with its job records in hullward's database."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import gridfs
from jobflow import Flow, Job, JobStore, OnMissing, run_locally
from jobflow.core.reference import find_and_resolve_references
from maggma.stores import GridFSStore, MongoStore
from pymongo.database import Database

from hullward.db.connection import JOB_DATA, JOBS, database
from hullward.progress import log

_wait_for_workers: ContextVar[bool | None] = ContextVar("wait_for_workers", default=None)


class _JobData(GridFSStore):
    """Where atomate2's jobs put their large outputs. maggma's own store would open a second connection."""

    def __init__(self, opened: Database) -> None:
        super().__init__(opened.name, JOB_DATA, key="blob_uuid")
        self._coll = gridfs.GridFS(opened, JOB_DATA)
        self._files_collection, self._chunks_collection = opened[JOB_DATA].files, opened[JOB_DATA].chunks
        self._fs: Any = MongoStore.from_collection(self._files_collection)
        self._fs.key = self.key


def job_store() -> JobStore:
    """A job store on the open connection, so that it holds no credentials of its own."""
    return JobStore(MongoStore.from_collection(database()[JOBS]), {"data": _JobData(database())})


def is_atomate2(step: Job) -> bool:
    """Whether it is a job of atomate2. Those run programs, and read the folders of earlier jobs."""
    maker = type(getattr(step.function, "__self__", None))
    return any(owner.__module__.startswith("atomate2.") for owner in (step.function, *maker.__mro__))


class Submitted(Exception):
    """The flow went to the LaunchPad, and nobody waits for it."""


@contextmanager
def through_launchpad(wait: bool) -> Iterator[None]:
    """Make `run_flow` hand its flow to workers. It then waits for them, or raises `Submitted`."""
    token = _wait_for_workers.set(wait)
    try:
        yield
    finally:
        _wait_for_workers.reset(token)


def run_flow(flow: Flow | Job) -> Any:
    """Run all jobs and return the flow's output. The first error is raised as it is."""
    output, wait = flow.output, _wait_for_workers.get()
    if wait is not None:
        from hullward.flows.launch.submit import submit, wait_for

        fw_id = submit(flow)
        log.info("Submitted %s as the workflow of firework %d. `hullward worker` runs it", flow.name, fw_id)
        if not wait:
            raise Submitted
        return wait_for(fw_id, output)
    with warnings.catch_warnings():
        # jobflow calls a deprecated helper of monty, which users can do nothing about.
        warnings.filterwarnings("ignore", "cd is deprecated", FutureWarning)
        steps = [flow] if isinstance(flow, Job) else (step for step, _ in flow.iterflow())
        run_locally(
            flow,
            store=job_store(),
            log=False,
            create_folders=any(map(is_atomate2, steps)),
            raise_immediately=True,
            ensure_success=True,
        )
    return resolve(output)


def resolve(output: Any) -> Any:
    """A finished flow's output, with the jobs' results in place of references to them."""
    return find_and_resolve_references(output, job_store(), on_missing=OnMissing.ERROR)
