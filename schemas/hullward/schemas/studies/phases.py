"""Free energies and phase diagrams. Energies are in eV/atom unless stated, and temperatures in K."""

from mongoengine import (
    BooleanField,
    EmbeddedDocument,
    EmbeddedDocumentListField,
    FloatField,
    IntField,
    ListField,
    MapField,
    StringField,
)

from hullward.schemas.base import Link, Row, Study


class _OfEngine(Study):
    """If the phase did not hold, `rejected` is the cause and `message` tells more."""

    method = Link("Method")
    # Version 1 kept no method, only this hash of the potential.
    potential_hash = StringField()
    # None for a melt.
    structure = Link("Structure")
    rejected = StringField()
    message = StringField()
    notes = ListField(StringField())

    meta = {"abstract": True}


class PhaseFreeEnergy(_OfEngine):
    """The Gibbs energy of one crystal or melt, at zero pressure.

    The fields up to `quantum` are the request. Dynamics has a `seed`, and phonons have `quantum`.
    """

    fractions = MapField(FloatField())
    low = FloatField()
    high = FloatField()
    atoms = IntField()
    steps = IntField()
    repeats = IntField()
    max_dissipation = FloatField()
    seed = IntField()
    quantum = BooleanField()

    # The cell that was run.
    cell_atoms = IntField()
    cell_fractions = MapField(FloatField())
    temperatures = ListField(FloatField())
    gibbs = ListField(FloatField())
    covariance = ListField(ListField(FloatField()))
    dissipation = FloatField()
    grade = FloatField()

    meta = {"collection": "free_energies"}


class Swap(EmbeddedDocument):
    """One antisite on the `share` of all sites that belong to `host`, in eV and eV/K."""

    host = StringField()
    share = FloatField()
    energy = FloatField()
    entropy = FloatField()


class Antisites(_OfEngine):
    """What it costs to put the other of two `elements` on each kind of site of a crystal."""

    elements = ListField(StringField())
    atoms = IntField()
    vibrations = BooleanField()

    group = IntField()
    energy = FloatField()
    antisites = EmbeddedDocumentListField(Swap)
    swapped = FloatField()
    filled = MapField(FloatField())

    meta = {"collection": "antisites"}


class StudiedPhase(EmbeddedDocument):
    name = StringField(required=True)
    free_energy = Link("PhaseFreeEnergy", required=True)
    antisites = Link("Antisites")


class Transition(EmbeddedDocument):
    below = StringField()
    above = StringField()
    temperature = FloatField()
    error = FloatField()
    latent_heat = FloatField()


class FreeEnergies(Study):
    """Several phases from one potential, and the transitions between those of one composition."""

    potential = StringField()
    phases = EmbeddedDocumentListField(StudiedPhase)

    transitions = EmbeddedDocumentListField(Transition)
    warnings = ListField(StringField())

    meta = {"collection": "free_energy_studies"}


class InvariantPoint(EmbeddedDocument):
    """`source` is the potential or the TDB file whose diagram has the point."""

    source = StringField()
    kind = StringField()
    reaction = StringField()
    temperature = FloatField()
    error = FloatField()
    support = FloatField()
    compositions = StringField()


class PhaseDiagram(Study):
    """A binary diagram, from a `potential` or else from the first of the files `tdb`."""

    elements = ListField(StringField(), required=True)
    potential = StringField()
    phases = EmbeddedDocumentListField(StudiedPhase)
    tdb = ListField(StringField())
    without = ListField(StringField())
    low = FloatField()
    high = FloatField()
    defects = StringField()
    samples = IntField()

    source = StringField()
    stable = ListField(StringField())
    invariants = EmbeddedDocumentListField(InvariantPoint)
    melt_order = IntField()
    # Whether the models hold everywhere, so that no part of the diagram is blank.
    complete = BooleanField()
    warnings = ListField(StringField())

    meta = {"collection": "diagrams"}


class Boundary(Row):
    """One tie line of a diagram. x is the atom fraction of its second element."""

    temperature = FloatField()
    left = StringField()
    right = StringField()
    x_left = FloatField()
    x_right = FloatField()
    x_left_error = FloatField()
    x_right_error = FloatField()

    meta = {"collection": "diagram_boundaries"}
