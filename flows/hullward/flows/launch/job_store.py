"""jobflow's records of jobs and their outputs, in hullward's database."""

from typing import Any

import gridfs
from jobflow import Job, JobStore, OnMissing
from jobflow.core.reference import find_and_resolve_references
from maggma.stores import GridFSStore, MongoStore
from pymongo.database import Database

from hullward.db.connection import JOB_DATA, JOBS, database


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


def resolve(output: Any) -> Any:
    """A finished flow's output, with the jobs' results in place of references to them."""
    return find_and_resolve_references(output, job_store(), on_missing=OnMissing.ERROR)
