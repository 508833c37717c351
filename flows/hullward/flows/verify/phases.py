"""The bulk phases that a verification starts from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ase import Atoms

from hullward.crystals import cells
from hullward.crystals.formulas import conventional_formula
from hullward.crystals.ground_states import ground_state
from hullward.crystals.random.generation import usual_volume
from hullward.db.assyst import load_plain, save_plain
from hullward.db.potentials import dataset_frames, find_model
from hullward.db.references import reference_structures
from hullward.db.structures import load_structures, save_structures
from hullward.errors import InputError
from hullward.flows.verify.heights import EnergyHull, formula_of
from hullward.io.structures import Reading, read_structures

NEAR_HULL = 0.01  # eV/atom, as in the paper
_MOST_MINIMA = 20
_LATTICES = {(225, 1): "fcc", (194, 2): "hcp", (229, 1): "bcc"}


class Start(NamedTuple):
    """A primitive cell. A `rival` is a lattice that is there only to find its element's ground state."""

    name: str
    atoms: Atoms
    rival: bool = False


def read_phases(files: Sequence[Path], reference: str | None, elements: Sequence[str]) -> list[Start]:
    """The phases in files, and those of a stored reference that lie near its hull."""
    frames = read_structures(files, Reading(labels=False))
    for atoms in frames:
        if strangers := sorted(atoms.symbols.species() - set(elements)):
            raise InputError(
                f"{atoms.info['source']} holds {', '.join(strangers)}, which is not among the elements"
            )
    if reference:
        frames += reference_structures(reference, elements, max_hull=NEAR_HULL)
    return [as_phase(atoms) for atoms in frames]


def save_phases(phases: Sequence[Start]) -> str:
    ids = save_structures((phase.atoms for phase in phases), "test phase")
    return save_plain(
        [[phase.name, structure, phase.rival] for phase, structure in zip(phases, ids, strict=True)]
    )


def load_phases(name: str) -> list[Start]:
    rows = load_plain(name)
    frames = load_structures(row[1] for row in rows)
    return [Start(row[0], atoms, row[2]) for row, atoms in zip(rows, frames, strict=True)]


def lowest_minima(model: str, elements: Sequence[str]) -> list[Start]:
    """The best structure of each formula in a stored potential's training set, if it is near their hull."""
    hull = EnergyHull(dataset_frames(find_model(model)["dataset"]))
    inside = [
        atoms
        for atoms in hull.lowest.values()
        if atoms.pbc.all() and atoms.symbols.species() <= set(elements)
    ]
    near = sorted((a for a in inside if hull.height(a) <= NEAR_HULL), key=lambda a: round(hull.height(a), 6))
    return [
        as_phase(atoms, cells.LOOSE, rival=len(atoms.symbols.species()) == 1) for atoms in near[:_MOST_MINIMA]
    ]


def with_elements(phases: Iterable[Start], elements: Sequence[str]) -> list[Start]:
    """The phases after each element's fcc, hcp, bcc and known ground state, all with distinct names."""
    given = list(phases)
    names = {phase.name for phase in given if not phase.rival}
    added = {phase.name: phase for symbol in elements for phase in _rivals(symbol) if phase.name not in names}
    listed = [*added.values(), *(phase for phase in given if not (phase.rival and phase.name in added))]
    met: Counter[str] = Counter()
    distinct = []
    for phase in listed:
        met[phase.name] += 1
        distinct.append(phase._replace(name=phase.name + f" #{met[phase.name]}" * (met[phase.name] > 1)))
    return distinct


def became_another(start: Start, relaxed: Atoms, others: Sequence[Start]) -> bool:
    """Whether a rival has relaxed into one of the other phases, and so could win by numerical noise."""
    name = as_phase(relaxed, cells.LOOSE / 3).name if start.rival else start.name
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


def as_phase(crystal: Atoms, tolerance: float = cells.TOLERANCE, *, rival: bool = False) -> Start:
    """The crystal with the symmetry that it has within `tolerance` (Å), named by formula and space group."""
    atoms = cells.primitive(crystal, tolerance)
    found = cells.symmetry(atoms)
    lattice = _LATTICES.get((found.number, len(atoms))) if len(atoms.symbols.species()) == 1 else None
    return Start(f"{conventional_formula(formula_of(atoms))} {lattice or found.international}", atoms, rival)
