"""Crystals that an engine has relaxed, held against a hull. Energies are in eV/atom, and lengths in Å."""

from mongoengine import BooleanField, DictField, FloatField, IntField, ListField, StringField

from hullward.schemas.base import Chemistry, Link, Row, Study


class ValidationPlan(Study):
    """The crystals to validate, as one array for each field of `db.validations.Crystal`.

    `work` lists their first relaxations and those of their elements, and holds the engines.
    """

    reference = Link("Reference", required=True)
    work = Link("Work", required=True)
    # The prototype of those that are fillings of one, whole.
    prototype = DictField(default=None)
    # What the crystals were chosen from.
    screen = Link("Screen")
    earlier = Link("Validation")

    meta = {"collection": "validation_plans"}


class Validation(Study):
    """A table of `Validated` crystals, nearest the hull first. It is stored after them."""

    reference = Link("Reference", required=True)
    prototype = DictField(default=None)
    screen = Link("Screen")
    earlier = Link("Validation")

    sources = ListField(StringField())
    n_crystals = IntField(required=True)
    n_failed = IntField(required=True)
    # Distinct crystals below the hull whose composition the reference lacks.
    n_below_hull = IntField(required=True)
    n_known = IntField(required=True)

    meta = {"collection": "validations"}


class Validated(Row, Chemistry):
    """One input of a validation, with the columns of `validated.csv`."""

    name = StringField(required=True)
    status = StringField(required=True)
    # "DFT", or the name of the potential that gave the numbers.
    source = StringField()
    # The method's name, and the id of the formation energy's label.
    method = StringField()
    label = Link("Label")
    # The structure or the filling that was given, and the relaxed structure.
    input = Link("Structure")
    structure = Link("Structure")

    e_form = FloatField()
    scale = StringField()
    e_above_hull = FloatField()
    e_decomposition = FloatField()
    decomposition = StringField()
    e_above_reference_hull = FloatField()
    e_form_reference_scale = FloatField()
    e_above_hull_predicted = FloatField()
    known = BooleanField()
    e_form_known = FloatField()
    e_decomposition_known = FloatField()
    matches_known = BooleanField()
    same_as = StringField()

    space_group = StringField()
    space_group_number = IntField()
    volume = FloatField()
    a = FloatField()
    x = FloatField()
    starts = IntField()
    steps = IntField()
    seconds = FloatField()
    cause = StringField()
    failure = StringField()

    gap = FloatField()  # eV
    # Charges in e, one for each atom of `structure`.
    bader = ListField(FloatField(), default=None)
    hirshfeld = ListField(FloatField(), default=None)
    voronoi = ListField(FloatField(), default=None)
    phonons = StringField()
    lowest_frequency = FloatField()  # THz, as are the next
    gamma_frequencies = ListField(FloatField(), default=None)
    # The arrays whose `yaml` holds the bytes of a file for `phonopy.load`.
    arrays = StringField()

    meta = {"collection": "validated", "indexes": ["chemsys", "elements", "e_above_hull"]}
