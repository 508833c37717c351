"""The 0 K hull of one chemical system."""

from mongoengine import BooleanField, FloatField, ListField, StringField

from hullward.schemas.base import Row, Study


class HullPhase(Row):
    """A row of `phases.csv`, whose column `id` is `source_id` here. Energies are in eV/atom."""

    formula = StringField(required=True)
    e_form = FloatField(required=True)
    e_above_hull = FloatField(required=True)
    e_decomposition = FloatField(required=True)
    e_above_reference_hull = FloatField()
    decomposition = StringField()
    stable = BooleanField(required=True)
    origin = StringField(required=True)
    source = StringField()
    source_id = StringField()
    uncertainty = FloatField()

    meta = {"collection": "hull_phases"}


class SystemStability(Study):
    """The `stable` phases of a system. `notes` says what was left out. Its rows are `HullPhase`."""

    chemsys = StringField(required=True)
    scale = StringField(required=True)
    stable = ListField(StringField())
    notes = ListField(StringField())
    credits = ListField(StringField())

    meta = {"collection": "hulls", "indexes": ["chemsys"]}
