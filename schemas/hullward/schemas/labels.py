"""Calculated energies, and the methods that gave them."""

from mongoengine import (
    DateTimeField,
    DictField,
    DynamicEmbeddedDocument,
    EmbeddedDocument,
    EmbeddedDocumentField,
    FloatField,
    IntField,
    ListField,
    StringField,
)

from hullward.schemas.base import Chemistry, Record


class Method(Record):
    """The physical settings of a calculation. Total energies compare within one method only."""

    name = StringField(required=True)
    engine = StringField(required=True)
    settings = DictField()
    # The scale of the formation energies that this method gives.
    scale = StringField(required=True)
    # Elements whose compounds are on a scale of the method's own instead.
    off_scale = ListField(StringField(), default=None)
    credit = StringField()
    # By element, for imported calculations: what their files have stated so far.
    pseudopotentials = DictField(default=None)
    # For a calculator: the fingerprints of its code that are known to give its labels.
    code = ListField(StringField(), default=None)

    meta = {"collection": "methods", "indexes": ["name"]}


class Formation(EmbeddedDocument):
    """A formation energy in eV/atom."""

    energy = FloatField(required=True)
    scale = StringField(required=True)
    # The ids of the labels behind it: one per element, and the crystal's own.
    references = DictField()
    source = StringField()


class Properties(DynamicEmbeddedDocument):
    """What a calculation gave besides energy, forces and stress. An engine may add fields."""

    magnetization = FloatField()  # μB per cell
    grid = ListField(IntField(), default=None)  # k-points along each axis, then 1 if they are shifted
    gap = FloatField()  # eV
    # Charges in e, one per atom.
    bader = ListField(FloatField(), default=None)
    hirshfeld = ListField(FloatField(), default=None)
    voronoi = ListField(FloatField(), default=None)
    grade = FloatField()  # a fitted potential extrapolates above 1
    starts = IntField()  # the relaxations of which a formation energy is the lowest


class Failure(EmbeddedDocument):
    """Why there is no result. One that was `killed` from outside, or is `outdated`, is computed again."""

    cause = StringField(required=True)
    message = StringField()
    attempts = IntField(default=1)


class Label(Chemistry):
    """What a method gives for a structure, or why it gave nothing.

    `energy` is the total in eV, `forces` are in eV/Å, and `stress` is in eV/Å³, with tension
    positive, in the order xx yy zz yz xz xy. After a relaxation they belong to `final_structure`.
    """

    structure = StringField(required=True)
    method = StringField(required=True)
    task = StringField(required=True)
    # Tells apart imported calculations that share structure, method and task.
    replica = StringField()
    # The absolute path of the file that it was imported from.
    source = StringField()
    # A corrected file's label has `replaced` this one, which only the data sets that held it still use.
    status = StringField(required=True, choices=("done", "failed", "replaced"))
    # As on its structure. Such a label enters no hull.
    extras = ListField(StringField(), default=None)

    energy = FloatField()
    forces = ListField(ListField(FloatField()), default=None)
    stress = ListField(FloatField(), default=None)
    final_structure = StringField()
    # The calculations that it took, and the structure of one in `every`, each with a static label.
    steps = IntField()
    every = IntField()
    path = ListField(StringField(), default=None)
    # For a dear relaxation, the arrays of all its steps, from which any other path can be had.
    trajectory = StringField()
    formation = EmbeddedDocumentField(Formation)
    properties = EmbeddedDocumentField(Properties)
    failure = EmbeddedDocumentField(Failure)

    version = StringField()
    seconds = FloatField()

    meta = {
        "collection": "labels",
        "indexes": [
            {"fields": ("structure", "method", "task", "replica"), "unique": True},
            ("chemsys", "method"),
            ("method", "status"),
            "formula",
            {"fields": ("prototype", "formation.scale"), "sparse": True},
        ],
    }


class Work(Record):
    """A list of calculations to have, which jobs pass on by its id."""

    # By the id of each method, the settings from which its engine is made.
    engines = DictField()
    # Its array `calculations` has a row for each: the ids of its structure and its method, and its task.
    arrays = StringField(required=True)

    meta = {"collection": "work"}


class Claim(Record):
    """A process is computing the label with this id. The claim lapses unless that process renews it."""

    host = StringField(required=True)
    pid = IntField(required=True)
    owner = StringField(required=True)
    renewed = DateTimeField(required=True)

    meta = {"collection": "claims"}
