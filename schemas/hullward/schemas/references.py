"""Frozen tables of competing phases. `arrays` names an .npz file in GridFS."""

from mongoengine import IntField, ListField, StringField

from hullward.schemas.base import Record


class Reference(Record):
    """A frozen table of competing phases. Its arrays are `formula` and `e_form` (eV/atom)."""

    name = StringField(required=True)
    scale = StringField(required=True)
    credit = StringField(required=True)
    size = IntField(required=True)
    arrays = StringField(required=True)
    # For a snapshot of the Materials Project: what was asked for, and of which release.
    database_version = StringField()
    thermo_type = StringField()
    elements = ListField(StringField(), default=None)

    meta = {"collection": "references", "indexes": ["name"]}
