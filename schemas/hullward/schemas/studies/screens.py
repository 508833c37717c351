"""Screens, their short lists, and the steps towards them. Energies are in eV/atom."""

from mongoengine import (
    BooleanField,
    DictField,
    EmbeddedDocument,
    EmbeddedDocumentField,
    EmbeddedDocumentListField,
    FloatField,
    IntField,
    ListField,
    StringField,
)

from hullward.schemas.base import Chemistry, Link, Study


def _lists_of_symbols() -> ListField:
    return ListField(ListField(StringField()))


class ImportedTable(Study):
    """A table of formation energies whose rows are all stored as labels."""

    name = StringField(required=True)
    dataset = Link("Dataset", required=True)

    meta = {"collection": "imported_tables"}


class Predictions(Study):
    """A model's formation energy for every filling of `axes`: the array `e_form`, with one axis per site."""

    model = Link("Model", required=True)
    axes = _lists_of_symbols()

    meta = {"collection": "predictions"}


class HullEnergies(Study):
    """A reference's hull under every filling, in the array `e_hull`. `counts` are the atoms on each site.

    The arrays `known_sites` and `known_e_form` hold the reference's own compositions among the fillings.
    """

    reference = Link("Reference", required=True)
    counts = ListField(IntField())
    axes = _lists_of_symbols()
    repeats = BooleanField()

    meta = {"collection": "hull_energies"}


class LowestCrystal(EmbeddedDocument):
    """The lowest crystal with this lowest possible total oxidation state."""

    lptos = IntField(required=True)
    formula = StringField(required=True)
    e_form = FloatField(required=True)


class Trends(Study):
    """What `screening.trends.analyse` reads from predictions."""

    predictions = Link("Predictions", required=True)
    repeats = BooleanField()
    element_order = ListField(StringField())
    n_low = IntField()
    n_low_charged = IntField()
    lowest_by_lptos = EmbeddedDocumentListField(LowestCrystal)

    meta = {"collection": "trends"}


class Completion(Study):
    """A reference with those of the `salts` that a potential puts clearly below its hull."""

    reference = Link("Reference", required=True)
    method = Link("Method", required=True)
    salts = ListField(StringField())
    completed = Link("Reference", required=True)
    # The formation energies of those that were added.
    added = ListField(Link("Label"))

    meta = {"collection": "completions"}


class RelaxationRound(Study):
    """The crystals that one round of a screen with no labels chose to relax, as the array `crystals`.

    `plan` is the hash of all that the rounds depend on.
    """

    plan = StringField(required=True)
    number = IntField(required=True)

    meta = {"collection": "relaxation_rounds"}


class Form(Chemistry):
    """The lowest form of a filled prototype after one stage of a screen. It has no energy if that failed.

    The energies are on the scale of `reference`, but for `e_form_labels`, which is on the engine's.
    """

    # The filling, which has no geometry.
    crystal = StringField(required=True)
    reference = Link("Reference", required=True)
    stage = StringField(required=True, choices=("relaxed", "distorted", "searched", "confirmed"))
    # "DFT", or the name of the potential.
    source = StringField(required=True)
    # The formation energies of the prototype's own cell and of this form, and this form's geometry.
    ideal_label = Link("Label")
    label = Link("Label")
    structure = Link("Structure")
    e_form = FloatField()
    e_form_labels = FloatField()
    # By the potential: how far the prototype's own cell, and the lowest of its distortions, lie above it.
    e_ideal_above = FloatField()
    e_distorted_above = FloatField()
    failure = StringField()

    meta = {"collection": "forms", "indexes": ["formula"]}


class Condition(EmbeddedDocument):
    """A listed crystal's predicted `column` lies between `low` and `high`."""

    column = StringField(required=True)
    low = FloatField()
    high = FloatField()


class ScreenSettings(EmbeddedDocument):
    """The options that shape the list. `axes` holds the elements on each site."""

    top = IntField(required=True)
    max_hull = FloatField(required=True)
    noble_gases = BooleanField(required=True)
    n_excluded = IntField(required=True)
    axes = _lists_of_symbols()
    repeats = BooleanField()
    new = BooleanField()
    neutral = BooleanField()
    # The model learned from the screen's own relaxations, and only relaxed crystals are listed.
    own_labels = BooleanField()
    conditions = EmbeddedDocumentListField(Condition, default=None)


class ScreenCounts(EmbeddedDocument):
    """How many crystals pass each filter, as in `summary.json`."""

    n_screened = IntField()
    n_negative = IntField()
    n_distinct = IntField()
    n_allowed = IntField()
    n_no_reference = IntField()
    n_bound = IntField()
    n_below_hull = IntField()
    n_known = IntField()
    n_known_stable = IntField()
    n_relaxed = IntField(default=0)
    n_distorted = IntField(default=0)
    n_searched = IntField(default=0)
    n_confirmed = IntField(default=0)
    n_failed = IntField(default=0)
    n_finds = IntField(default=0)
    n_confirmed_finds = IntField(default=0)


class Screen(Study):
    """A model's predictions held against a reference. `labels` is the name of the model's data set.

    Its array `prior` holds the weights of the distances to the hull that `p_stable` assumes.
    """

    model = Link("Model", required=True)
    reference = Link("Reference", required=True)
    predictions = Link("Predictions", required=True)
    hull = Link("HullEnergies", required=True)
    analysis = Link("Trends", required=True)
    settings = EmbeddedDocumentField(ScreenSettings, required=True)
    # The stored list of the `Form` ids of the later stages.
    forms = StringField()
    # Those of the other prototypes of the same run, which compete with them.
    other_forms = ListField(StringField(), default=None)
    # Models of further columns of the labels' tables.
    properties = ListField(Link("Model"), default=None)

    prototype = StringField(required=True)
    labels = StringField(required=True)
    counts = EmbeddedDocumentField(ScreenCounts, required=True)
    # The searched elements of which the reference holds no compound.
    uncovered = ListField(StringField())

    meta = {"collection": "screens"}


class Candidate(Chemistry):
    """One listed crystal of a screen, with the columns of `candidates.csv`.

    A crystal that has no comparable reference has neither `e_form` nor `e_above_hull`.
    """

    screen = Link("Screen", required=True)
    rank = IntField(required=True)
    status = StringField(required=True)
    # Where `e_form` and the verdict come from: "prediction", "label", "reference", "DFT" or a potential.
    source = StringField(required=True)
    # The last stage that it has been through.
    stage = StringField()
    find = BooleanField()
    e_form = FloatField()
    e_above_hull = FloatField()
    e_decomposition = FloatField()
    uncertainty = FloatField()
    p_stable = FloatField()
    # Our own label or prediction, also where the reference decides.
    e_form_labels = FloatField(required=True)
    e_form_reference_scale = FloatField()
    e_above_reference_hull = FloatField()
    e_form_known = FloatField()
    labelled = BooleanField(required=True)
    known = BooleanField(required=True)
    lptos = IntField()
    excess_anions = BooleanField()
    mixed_u = BooleanField()
    # By the name of each further column, its value and that value's standard deviation.
    properties = ListField(DictField(), default=None)

    # From the stage `relaxed` on, as in its `Form`.
    label = Link("Label")
    structure = Link("Structure")
    e_ideal_above = FloatField()
    e_distorted_above = FloatField()
    failure = StringField()
    space_group = StringField()
    space_group_number = IntField()
    # Of the conventional cell: a, b and c in Å, then α, β and γ in degrees.
    lattice = ListField(FloatField(), default=None)
    # The lowest mixture of other compositions, and its shares of the atoms.
    products = ListField(StringField(), default=None)
    product_fractions = ListField(FloatField(), default=None)

    meta = {
        "collection": "candidates",
        "indexes": [
            ("screen", "rank"),
            ("screen", "elements"),
            ("screen", "e_above_hull"),
            ("screen", "lptos"),
        ],
    }


class Proposal(Study):
    """Up to `size` crystals of a screen to label next, each as the elements on its sites."""

    screen = Link("Screen", required=True)
    size = IntField(required=True)
    crystals = _lists_of_symbols()

    meta = {"collection": "proposals"}


class CurvePoint(EmbeddedDocument):
    """The error on unseen compositions of a model that was fitted to `n_train` crystals."""

    n_train = IntField(required=True)
    n_test = IntField(required=True)
    mae = FloatField(required=True)
    rmse = FloatField(required=True)
    mae_error = FloatField(required=True)
    fit_seconds = FloatField()


class LearningCurve(Study):
    """The error of a kind of model, with these `settings`, against the number of labels."""

    dataset = Link("Dataset", required=True)
    kind = StringField(required=True)
    settings = DictField()
    name = StringField(required=True)
    points = EmbeddedDocumentListField(CurvePoint)

    meta = {"collection": "learning_curves"}


class ScreenFigures(Study):
    """A report's figures as PNG files, which are its arrays. Drawing them takes longer than the screen."""

    predictions = Link("Predictions", required=True)

    meta = {"collection": "screen_figures"}
