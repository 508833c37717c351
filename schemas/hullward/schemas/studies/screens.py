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

    meta = {"collection": "hull_energies"}


class LowestCrystal(EmbeddedDocument):
    """The lowest crystal with this lowest possible total oxidation state."""

    lptos = IntField(required=True)
    formula = StringField(required=True)
    e_form = FloatField(required=True)


class Trends(Study):
    """What `screening.trends.analyse` reads from predictions."""

    predictions = Link("Predictions", required=True)
    element_order = ListField(StringField())
    n_low = IntField()
    n_low_charged = IntField()
    lowest_by_lptos = EmbeddedDocumentListField(LowestCrystal)

    meta = {"collection": "trends"}


class ScreenSettings(EmbeddedDocument):
    """The options that shape the list. `axes` holds the elements on each site."""

    top = IntField(required=True)
    max_hull = FloatField(required=True)
    noble_gases = BooleanField(required=True)
    n_excluded = IntField(required=True)
    axes = _lists_of_symbols()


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


class Screen(Study):
    """A model's predictions held against a reference. `labels` is the name of the model's data set."""

    model = Link("Model", required=True)
    reference = Link("Reference", required=True)
    predictions = Link("Predictions", required=True)
    hull = Link("HullEnergies", required=True)
    analysis = Link("Trends", required=True)
    settings = EmbeddedDocumentField(ScreenSettings, required=True)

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
    # Where `e_form` and the verdict come from.
    source = StringField(required=True, choices=("prediction", "label", "reference"))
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
