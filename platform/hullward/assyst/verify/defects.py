"""Point defects, surfaces, grain boundaries and solid solutions."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from ase import Atoms

from hullward.assyst.verify.bench import Case, Pair, Part, Side, answers_of
from hullward.assyst.verify.summary import Row
from hullward.crystals import cells
from hullward.crystals.defects.point import point_defects
from hullward.thermo.entries import per_atom

if TYPE_CHECKING:
    from hullward.crystals.defects.planar import Interface

_IMAGES = 10.0  # Å between a point defect and its nearest image, if the cap allows


class PointDefects(Part):
    """Each side relaxes the atoms on its own lattice. The first case of a host is its perfect supercell."""

    def cases(self) -> Iterator[Case]:
        for name, host in self.bench.hosts.items():
            if len(host.symbols.species()) > 2:
                continue
            perfect = cells.supercell(host, _IMAGES, self.bench.scope.max_atoms - 1)
            if self.fits(name, perfect) and perfect:
                yield Case(name, name, perfect, "positions")
                for defect in point_defects(host, perfect, self.bench.elements):
                    yield Case(
                        name, f"{name}: {defect.name}", defect.atoms, "positions", {"kind": defect.kind}
                    )

    def own(self, case: Case) -> Atoms:
        theirs, ours = (
            side.phases[case.group].cell.array for side in (self.bench.reference, self.bench.potential)
        )
        return cells.deformed(case.atoms, np.linalg.solve(theirs, ours))

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        def energy(side: Side, perfect: Atoms, defective: Atoms) -> float:
            return side.excess(defective) - side.excess(perfect)

        for perfect, *pairs in groups.values():
            for pair in pairs:
                yield self.measure(
                    "point defect", pair.case.name, [perfect, pair], energy, **pair.case.details
                )


class Surfaces(Part):
    """Static calculations on the engine's lattice. The first case of an element is its bulk."""

    quantity: ClassVar[str] = "surface"

    def interfaces(self, host: Atoms) -> Iterable["Interface"]:
        from hullward.crystals.defects.planar import surfaces

        return surfaces(host, self.bench.scope.max_index)

    def cases(self) -> Iterator[Case]:
        for symbol, phase in self.bench.ground_states.items():
            # Slabs are cut from the bare geometry, and their bulk must start from the same spins.
            host = self.bench.ground_state(symbol).copy()
            host.set_initial_magnetic_moments(None)
            yield Case(symbol, phase, host)
            for clean in self.interfaces(host):
                if self.fits(f"{phase} {clean.name}", clean.atoms):
                    yield Case(symbol, f"{phase} {clean.name}", clean.atoms, details={"kind": "clean"})
                    for solute in sorted(set(self.bench.elements) - {symbol}):
                        made = clean.segregated(solute)
                        yield Case(
                            symbol, f"{phase} {made.name}", made.atoms, details={"kind": f"with {solute}"}
                        )

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        for symbol, (bulk, *pairs) in groups.items():
            for pair in pairs:
                if reason := pair.case.details.get("failure"):
                    yield {
                        "quantity": self.quantity,
                        "name": pair.case.name,
                        "failure": f"potential: {reason}",
                    }
                else:
                    value = partial(_interface_energy, symbol)
                    yield self.measure(
                        self.quantity, pair.case.name, [bulk, pair], value, **pair.case.details
                    )


def _interface_energy(host: str, side: Side, bulk: Atoms, atoms: Atoms) -> float:
    """In eV/Å², for a cell with two interfaces parallel to its first two vectors."""
    return side.excess(atoms, **{host: per_atom(bulk)}) / (2 * float(atoms.cell.area(2)))


class Boundaries(Surfaces):
    """As in the paper, the potential relaxes the atoms, and both sides then get that structure."""

    quantity: ClassVar[str] = "boundary"
    follows_potential: ClassVar[bool] = True

    def interfaces(self, host: Atoms) -> Iterable["Interface"]:
        from hullward.crystals.defects.planar import tilt_boundaries, twist_boundaries

        return [*tilt_boundaries(host, self.bench.scope.max_index), *twist_boundaries(host)]

    def prepare(self, cases: list[Case]) -> list[Case]:
        ends = iter(
            answers_of(self.bench.tested, [case.atoms for case in cases if case.details], "positions")
        )

        def relaxed(case: Case) -> Case:
            if isinstance(end := next(ends), Atoms):
                return case._replace(atoms=end)
            # The engine has the bulk already, so the failure costs it nothing.
            return case._replace(atoms=self.bench.ground_state(case.group), details={"failure": end})

        return [relaxed(case) if case.details else case for case in cases]


class Solutions(Part):
    """Each side relaxes the volume, from Vegard's law."""

    def cases(self) -> Iterator[Case]:
        if len(self.bench.elements) == 1:
            return
        from hullward.crystals.defects.solutions import SIZES, compositions, sqs

        size = next((size for size in SIZES if size <= self.bench.scope.max_atoms), 0)
        for lattice in cells.LATTICES:
            if not size:
                self.skipped.append(f"SQS on {lattice}")
            for counts in compositions(self.bench.elements, size, self.bench.scope.sqs_grid):
                atoms = sqs(lattice, counts, self.bench.vegard(counts))
                yield Case(lattice, f"{atoms.get_chemical_formula()} {lattice}", atoms, "volume")

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        for lattice, pairs in groups.items():
            for pair in pairs:
                counts = pair.case.atoms.symbols.formula.count()
                yield self.measure(
                    "solution", pair.case.name, [pair], Side.e_form, kind=lattice, amounts=counts
                )
