"""Structures, and how they arose."""

from mongoengine import BooleanField, DictField, FloatField, IntField, ListField, StringField

from hullward.schemas.base import Chemistry, Record


class Structure(Chemistry):
    """A geometry (Å), or only a prototype and the elements on its sites.

    `magmoms` (μB) and `charges` (e) are the atoms' initial ones, `charge` is the cell's, and `spin` its
    multiplicity. `fixed` says for each atom which of its fractional coordinates a relaxation holds.
    """

    numbers = ListField(IntField(), default=None)
    cell = ListField(ListField(FloatField()), default=None)
    positions = ListField(ListField(FloatField()), default=None)
    pbc = ListField(BooleanField(), default=None)
    magmoms = ListField(FloatField(), default=None)
    charges = ListField(FloatField(), default=None)
    charge = FloatField()
    spin = FloatField()
    fixed = ListField(ListField(BooleanField()), default=None)
    # How it differs from a neutral, periodic crystal.
    extras = ListField(StringField(choices=("open", "charge", "spin")), default=None)

    meta = {"collection": "structures", "indexes": ["chemsys", "formula"]}


class Origin(Record):
    """One way in which a structure arose. A minimum that many parents fall into has many."""

    structure = StringField(required=True)
    parent = StringField()
    step = StringField(required=True)
    # The run that this step belongs to, and whatever repeats it: seed, file, frame, settings.
    run = StringField()
    details = DictField()

    meta = {"collection": "origins", "indexes": ["structure", ("run", "step")]}
