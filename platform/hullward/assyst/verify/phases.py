"""The bulk phases that a verification starts from."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ase import Atoms

from hullward.crystals import cells
from hullward.crystals.formulas import conventional_formula
from hullward.crystals.ground_states import ground_state
from hullward.crystals.phases import lattice_of, numbered
from hullward.crystals.random.generation import usual_volume
from hullward.crystals.symmetry import LOOSE, STANDARD, primitive, symmetry
from hullward.errors import InputError
from hullward.thermo.entries import formula_of, lowest_frames
from hullward.thermo.hull import Hull

NEAR_HULL = 0.01  # eV/atom, as in the paper
_MOST_MINIMA = 20


class Start(NamedTuple):
    """A primitive cell. A `rival` is a lattice that is there only to find its element's ground state."""

    name: str
    atoms: Atoms
    rival: bool = False


def lowest_minima(training: Iterable[Atoms], elements: Sequence[str]) -> list[Start]:
    """The best structure of each formula in a training set, if it is near their hull."""
    lowest = lowest_frames(training).values()
    hull = Hull.of_frames(lowest)
    inside = [atoms for atoms in lowest if atoms.pbc.all() and atoms.symbols.species() <= set(elements)]
    near = sorted(
        (a for a in inside if hull.e_above_hull(a) <= NEAR_HULL), key=lambda a: round(hull.e_above_hull(a), 6)
    )
    return [as_phase(atoms, LOOSE, rival=len(atoms.symbols.species()) == 1) for atoms in near[:_MOST_MINIMA]]


def with_elements(phases: Iterable[Start], elements: Sequence[str]) -> list[Start]:
    """The phases after each element's fcc, hcp, bcc and known ground state, all with distinct names."""
    given = list(phases)
    names = {phase.name for phase in given if not phase.rival}
    added = {phase.name: phase for symbol in elements for phase in _rivals(symbol) if phase.name not in names}
    listed = [*added.values(), *(phase for phase in given if not (phase.rival and phase.name in added))]
    distinct = numbered((phase.name for phase in listed), " #")
    return [phase._replace(name=name) for phase, name in zip(listed, distinct, strict=True)]


def became_another(start: Start, relaxed: Atoms, others: Sequence[Start]) -> bool:
    """Whether a rival has relaxed into one of the other phases, and so could win by numerical noise."""
    name = as_phase(relaxed, LOOSE / 3).name if start.rival else start.name
    return name != start.name and name in {other.name for other in others}


def _rivals(symbol: str) -> Iterator[Start]:
    volume, known = usual_volume(symbol), None
    with suppress(InputError):
        if (state := ground_state(symbol)).task == "full":
            known = as_phase(state.atoms, rival=True)
            volume = known.atoms.get_volume() / len(known.atoms)
    for lattice in cells.LATTICES:
        yield as_phase(cells.elemental(symbol, lattice, volume), rival=True)
    if known:
        yield known


def as_phase(
    crystal: Atoms, tolerance: float = STANDARD, *, rival: bool = False, magnetic: bool = False
) -> Start:
    """The crystal with the symmetry that it has within `tolerance` (Å), named by formula and space group.

    If `magnetic`, it keeps its initial moments.
    """
    atoms = primitive(crystal, tolerance, magnetic)
    lattice = lattice_of(atoms)
    kind = lattice if lattice in cells.LATTICES else symmetry(atoms).international
    return Start(f"{conventional_formula(formula_of(atoms))} {kind}", atoms, rival)
