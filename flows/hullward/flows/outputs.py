"""What jobs hand to each other: small typed documents that name a stored record."""

from typing import Any, ClassVar, Self, TypeAlias

from jobflow import OutputReference
from pydantic import BaseModel, ConfigDict

from hullward.db import names, store
from hullward.errors import InputError
from hullward.schemas import Record


class Output(BaseModel):
    """The id of a stored record of the class `document`. A subclass adds a few of its figures and links."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    document: ClassVar[type[Record]]
    id: str

    @classmethod
    def of(cls, record: Record, **fields: Any) -> Self:
        """The output for this record. Fields that are not given are copied from the record's own."""
        stored = record.to_mongo().to_dict()
        return cls(id=record.id, **{key: stored[key] for key in cls.model_fields if key in stored} | fields)

    def load(self) -> Any:
        """The whole record, from the database."""
        return store.load(self.document, self.id)


# What a Maker takes for a stored record: its name or id, a finished job's output, or a future one.
Given: TypeAlias = str | Output | OutputReference


def id_of(kind: type[Record], given: Given) -> str:
    """The id of the record of this kind that a job was given. Call it in the job, not in `make`.

    The output of another kind of study serves if it has a field named like the kind, such as `model`.
    """
    if isinstance(given, str):
        return names.resolve(kind, given)
    field = "id" if isinstance(given, Output) and issubclass(given.document, kind) else kind.__name__.lower()
    if not isinstance(found := getattr(given, field, None), str):
        raise InputError(f"this step needs a {kind.__name__}, and a {type(given).__name__} names none")
    return found
