"""The schema version that a database records, and the steps from each version to the next.

The step to version n is the package `to_n`. Each of its modules has a function `migrate(stored)`, and
they run in the order of their names. A step may be killed and run again, or run in two processes at
once, so it changes only the documents that still have the old form.
"""

import importlib
import pkgutil

from mongoengine import IntField

from hullward.schemas.base import Record
from hullward.schemas.migrations.stored import Stored

__all__ = ["SCHEMA_VERSION", "Schema", "Stored", "migrate"]

SCHEMA_VERSION = 2


class Schema(Record):
    """One document, with the id `schema`. It reaches a version once documents and indexes have."""

    version = IntField(required=True)

    meta = {"collection": "schema"}


def migrate(stored: Stored, version: int) -> None:
    """Take the documents from this version to the next."""
    step = importlib.import_module(f"{__name__}.to_{version + 1}")
    for name in sorted(module.name for module in pkgutil.iter_modules(step.__path__)):
        importlib.import_module(f"{step.__name__}.{name}").migrate(stored)
