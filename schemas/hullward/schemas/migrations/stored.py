"""What a migration works on."""

import json
from collections.abc import Iterable
from typing import Any

from pymongo import UpdateOne
from pymongo.collection import Collection
from pymongo.database import Database

from hullward.schemas.arrays import ARRAYS, ArrayFiles
from hullward.schemas.base import content_id

Document = dict[str, Any]


class Stored:
    """The raw collections of a database, or of an older dump that is unpacked there under a prefix.

    `stored["labels"]` is a pymongo collection, and `stored.arrays` loads and saves .npz files.
    """

    def __init__(self, database: Database, prefix: str = "") -> None:
        self._database, self._prefix = database, prefix
        self.arrays = ArrayFiles(database, prefix + ARRAYS)

    def __getitem__(self, name: str) -> Collection:
        return self._database[self._prefix + name]

    def insert(self, name: str, documents: Iterable[Document]) -> None:
        """Add the documents whose `_id` the collection lacks. Fields that are None are left out."""
        kept = ({key: value for key, value in each.items() if value is not None} for each in documents)
        if writes := [UpdateOne({"_id": each["_id"]}, {"$setOnInsert": each}, upsert=True) for each in kept]:
            self[name].bulk_write(writes)

    def insert_rows(self, name: str, study: str, rows: Iterable[Document]) -> None:
        """Add a study's table to a collection of `Row` documents."""
        numbered = enumerate(rows)
        self.insert(
            name, ({**r, "_id": content_id(study, n), "study": study, "number": n} for n, r in numbered)
        )

    def results(self, kind: str) -> list[Document]:
        """Version 1's untyped results of one kind, with `_id`, `created`, `inputs`, `values` and `arrays`."""
        return [{"inputs": {}, "values": {}, **found} for found in self["results"].find({"kind": kind})]

    def json(self, name: str) -> Any:
        """What version 1 kept as JSON under the key `json` of an .npz file."""
        return json.loads(self.arrays.load(name)["json"].tobytes())
