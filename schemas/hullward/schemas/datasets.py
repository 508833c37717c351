"""Frozen selections of labels. `arrays` names an .npz file in GridFS."""

from mongoengine import DictField, IntField, StringField

from hullward.schemas.base import Record


class Dataset(Record):
    """A frozen selection of labels. Its arrays are `labels` (ids) and `multiplicity`."""

    name = StringField(required=True)
    size = IntField(required=True)
    arrays = StringField(required=True)
    # For formation energies of a prototype's fillings: the whole prototype, and the energies' scale.
    prototype = DictField(default=None)
    scale = StringField()
    # A computed formation energy falls when a further start finds a lower minimum. These arrays, `labels`
    # and `e_form`, hold the energies as they were.
    computed = StringField()

    meta = {"collection": "datasets", "indexes": ["name"]}
