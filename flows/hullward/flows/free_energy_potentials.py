"""An MTP or a LAMMPS potential, as plain data for a job and as a `Model` to compute with."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import Atoms

from hullward.crystals.formulas import parse_elements
from hullward.db import store
from hullward.engines import load_engine, make_engine
from hullward.engines.workers import usable_cores
from hullward.errors import InputError
from hullward.schemas import content_id
from hullward.thermo.free_energy.forces import Evaluation, Model

if TYPE_CHECKING:
    from hullward.mtp import Potential

StoredPotential = dict[str, Any]
"""`name`, `id` (the hash of its content), and either `mtp` (its stored arrays) or `engine` (a spec)."""

SKIN = 1.2  # Å
_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])


def store_potential(
    sources: Sequence[str], elements: Sequence[str], order: str | None = None
) -> StoredPotential:
    """`sources` is a stored MTP's name, an MTP or EAM file, or MEAM's two files.

    `order` names a file's elements.
    """
    first, listed = Path(sources[0]), parse_elements(order or "")
    if len(sources) == 1 and (first.suffix.lower() in (".mtp", ".almtp") or not first.is_file()):
        from hullward.flows.mtp_files import load_potential

        potential = load_potential(sources[0], listed or None)
        if lacking := sorted(set(elements) - set(potential.elements)):
            raise InputError(
                f"{sources[0]} covers {', '.join(potential.elements)}, but not {', '.join(lacking)}"
            )
        arrays = store.save_arrays(potential.to_arrays())
        return {"name": first.name, "id": arrays, "mtp": arrays}
    engine = make_engine("lammps", elements, files=list(sources), order=listed)
    return {"name": Path(sources[-1]).name, "id": content_id(engine.physics()), "engine": engine.spec}


def load_mtp(potential: StoredPotential) -> "Potential | None":
    if "mtp" not in potential:
        return None
    from hullward.mtp import Potential

    return Potential.from_arrays(store.load_arrays(potential["mtp"]))


def load_model(potential: StoredPotential) -> Model:
    if mtp := load_mtp(potential):
        return partial(MTPForces, mtp, threads=usable_cores())
    from hullward.engines.lammps.dynamics import LammpsForces

    engine: Any = load_engine(potential["engine"])
    engine.check([])
    return partial(LammpsForces, engine)


class MTPForces:
    """`Forces` straight from the MTP kernel, with a neighbour list that is kept between steps."""

    def __init__(self, potential: "Potential", atoms: Atoms, threads: int = 1) -> None:
        from hullward.crystals.batches import Cells
        from hullward.crystals.neighbours import Neighbours

        self._potential, self._cells = potential, Cells.of([atoms])
        self._species = self._cells.species(potential.elements)
        self._list = partial(Neighbours, cutoff=potential.cutoff, skin=SKIN, threads=threads)
        self._neighbours = self._list(self._cells)
        self._ones = np.ones(len(atoms))

    def __call__(self, positions: np.ndarray, cell: np.ndarray) -> Evaluation:
        positions, lattices = np.ascontiguousarray(positions), np.ascontiguousarray(cell)[None]
        if not self._neighbours.move(positions, lattices):
            self._neighbours = self._list(
                self._cells._replace(positions=positions.copy(), lattices=lattices.copy())
            )
        sites = self._potential.evaluate(self._neighbours, self._species)
        return Evaluation(float(sites.energies.sum()), sites.forces, (self._ones @ sites.virials)[_VOIGT])
