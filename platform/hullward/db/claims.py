"""Claims on labels in the making, so that two processes never compute the same one."""

import contextlib
import os
import socket
import time
import uuid
from collections.abc import Collection, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import psutil
from pymongo import WriteConcern
from pymongo.errors import BulkWriteError

from hullward.db import store
from hullward.schemas.base import now
from hullward.schemas.labels import Claim

LEASE = timedelta(minutes=5)
_RENEWAL_SECONDS = 30
# Owners in this process that could not give their claims up, because the database was away.
_departed: set[str] = set()


def this_process() -> dict[str, Any]:
    """The `host` and `pid` by which others can tell whether this process lives."""
    # Containers may share the machine's name and still number their processes apart.
    numbering = ""
    with contextlib.suppress(OSError):
        numbering = f" {Path('/proc/self/ns/pid').readlink()}"
    return {"host": socket.gethostname() + numbering, "pid": os.getpid()}


def has_ended(process: Mapping[str, Any]) -> bool:
    """Whether that process is known to be gone. Of one on another machine, nothing is known."""
    if process["host"] != this_process()["host"]:
        return False
    try:
        return bool(psutil.Process(process["pid"]).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


class Claims:
    """This process's claims. Leaving the block gives them up; those of a killed process lapse."""

    def __init__(self) -> None:
        self._owner = {**this_process(), "owner": uuid.uuid4().hex}
        self._mine = {"owner": self._owner["owner"]}
        # A claim that a crash of the server loses costs nothing, so none waits for the disk.
        self._claims = store.collection(Claim).with_options(write_concern=WriteConcern(w=1, j=False))
        self._renewed = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _departed.add(self._mine["owner"])
        self._claims.delete_many(self._mine)
        _departed.discard(self._mine["owner"])

    def take(self, labels: Collection[str]) -> set[str]:
        """Claim those of the labels that no other living process has claimed, and return them."""
        if not labels:
            return set()
        among = {"_id": {"$in": list(labels)}}
        for claim in self._claims.find(among):
            if self._has_lapsed(claim):
                self._claims.delete_one({key: claim[key] for key in ("_id", "owner", "renewed")})
        # The claims that others hold are refused as duplicates.
        with contextlib.suppress(BulkWriteError):
            self._claims.insert_many(
                ({"_id": key, "renewed": now(), **self._owner} for key in labels), ordered=False
            )
            return set(labels)
        return {claim["_id"] for claim in self._claims.find(among | self._mine, {"_id": 1})}

    def release(self, labels: Collection[str]) -> None:
        if labels:
            self._claims.delete_many({"_id": {"$in": list(labels)}} | self._mine)

    def renew(self) -> None:
        """Call this often; it writes twice a minute."""
        if time.monotonic() - self._renewed > _RENEWAL_SECONDS:
            self._claims.update_many(self._mine, {"$set": {"renewed": now()}})
            self._renewed = time.monotonic()

    def _has_lapsed(self, claim: dict) -> bool:
        silence = now().replace(tzinfo=None) - claim["renewed"].replace(tzinfo=None)
        return claim["owner"] in _departed or silence > LEASE or has_ended(claim)
