"""Frozen selections of labels. `arrays` names an .npz file in GridFS."""

from mongoengine import DictField, IntField, StringField

from hullward.schemas.base import Record


class Dataset(Record):
    """A frozen selection of labels. Its arrays are `labels` (ids) and `multiplicity`."""

    name = StringField(required=True)
    size = IntField(required=True)
    arrays = StringField(required=True)
    details = DictField()

    meta = {"collection": "datasets", "indexes": ["name"]}
