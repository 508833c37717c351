"""Perfect crystals: equilibrium properties, energy–volume curves, hulls and phonons."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.units import GPa
from numpy.polynomial import Polynomial

from hullward.assyst.verify.bench import Case, Pair, Part, Side
from hullward.assyst.verify.summary import Row
from hullward.crystals import cells
from hullward.crystals.symmetry import conventional_matrix
from hullward.engines import Engine
from hullward.thermo.entries import formula_of, per_atom
from hullward.thermo.phonons import solve_phonons, supercells

_NEAR = np.linspace(0.94, 1.06, 7).tolist()  # volumes for the bulk modulus, as multiples of the relaxed one
_WIDE = np.geomspace(0.3, 5.0, 40).tolist()
_DENSEST = 10.0  # Å³/atom, or 0.6 of the relaxed volume if that is less
_PHONON_IMAGES = 10.0  # Å


def moduli(*strained: Atoms) -> tuple[float, float]:
    """B (GPa) and B′ where the pressure vanishes, from Birch and Murnaghan's equation of third order.

    The fit is to pressures, which a change of k-point grid disturbs far less than it does energies.
    """
    volumes = np.array([atoms.get_volume() for atoms in strained])
    pressures = np.array([-atoms.get_stress()[:3].mean() for atoms in strained])
    # The energy is a cubic in x = (V/V₀)^(−2/3), so P / x^(5/2) is a parabola in x.
    x = (volumes / np.median(volumes)) ** (-2 / 3)
    parabola = Polynomial.fit(x, pressures / x**2.5, 2).convert()
    rest: Any = min(parabola.roots().tolist(), key=lambda root: abs(root - 1), default=np.inf)
    if np.imag(rest) or abs(rest - 1) > 0.1:
        return math.nan, math.nan
    slope, curvature = parabola.deriv(1)(rest), parabola.deriv(2)(rest)
    return 2 / 3 * rest**3.5 * slope / GPa, 4 + 2 / 3 * rest * curvature / slope


class _OfPhases(Part):
    def relaxed(self, names: list[str]) -> dict[str, Pair]:
        """The relaxations of the phases themselves."""
        bench = self.bench
        grades = bench.grades([bench.potential.phases[name] for name in names])
        return {
            name: Pair(
                Case(name, name, bench.reference.phases[name], "full"),
                bench.reference.phases[name],
                bench.failures.get(name) or bench.potential.phases[name],
                grade,
            )
            for name, grade in zip(names, grades, strict=True)
        }


class Bulk(_OfPhases):
    def cases(self) -> Iterator[Case]:
        for name, atoms in self.bench.reference.phases.items():
            yield from (
                Case(name, name, cells.scaled(atoms, factor), details={"factor": factor}) for factor in _NEAR
            )

    def own(self, case: Case) -> Atoms:
        return cells.scaled(self.bench.potential.phases[case.group], case.details["factor"])

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        for name, pair in self.relaxed(list(groups)).items():
            first = conventional_matrix(pair.case.atoms)[0]
            yield self.measure("energy", name, [pair], lambda _, atoms: per_atom(atoms))
            yield self.measure("height", name, [pair], lambda side, atoms: side.hull.e_above_hull(atoms))
            yield self.measure("lattice constant", name, [pair], partial(_length, first))
            yield self.measure("volume", name, [pair], lambda _, atoms: atoms.get_volume() / len(atoms))
            strained = [pair, *groups[name]]
            yield self.measure("bulk modulus", name, strained, lambda _, __, *frames: moduli(*frames)[0])
            yield self.measure(
                "pressure derivative", name, strained, lambda _, __, *frames: moduli(*frames)[1]
            )


def _length(vector: np.ndarray, _: Side, atoms: Atoms) -> float:
    return float(np.linalg.norm(vector @ atoms.cell.array))


class Curves(Part):
    def cases(self) -> Iterator[Case]:
        for name, atoms in self.bench.hosts.items():
            volume = atoms.get_volume() / len(atoms)
            for factor in _WIDE:
                if factor * volume >= min(_DENSEST, 0.6 * volume):
                    yield Case(name, f"{name} at {factor:.3f} V₀", cells.scaled(atoms, factor))

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        for phase, pairs in groups.items():
            for pair in pairs:
                volume = pair.case.atoms.get_volume() / len(pair.case.atoms)
                yield self.measure(
                    "curve", pair.case.name, [pair], partial(_above, phase), phase=phase, volume=volume
                )


def _above(phase: str, side: Side, atoms: Atoms) -> float:
    return per_atom(atoms) - per_atom(side.phases[phase])


class Hulls(_OfPhases):
    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        compounds = [
            name for name, atoms in self.bench.reference.phases.items() if len(atoms.symbols.species()) > 1
        ]
        for name, pair in self.relaxed(compounds).items():
            yield self.measure(
                "formation energy", name, [pair], Side.e_form, formula=formula_of(pair.case.atoms)
            )


class Phonons(Part):
    """Both sides get the engine's geometry, so that the force constants alone are compared."""

    def tuned(self, engine: Engine) -> Engine:
        return engine.for_phonons()

    def _repeats(self, atoms: Atoms) -> int:
        most = int((self.bench.scope.max_atoms / len(atoms)) ** (1 / 3) + 1e-9)
        return min(most, math.ceil(_PHONON_IMAGES / cells.image_distance(atoms.cell.array)))

    def cases(self) -> Iterator[Case]:
        for name, atoms in self.bench.hosts.items():
            # One atom with no supercell has nothing to vibrate against.
            if self.fits(name, atoms if len(atoms) * self._repeats(atoms) > 1 else None):
                yield from (Case(name, name, moved) for moved in supercells(atoms, self._repeats(atoms)))

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        for name, pairs in groups.items():
            host = self.bench.reference.phases[name]
            path = host.cell.bandpath(npoints=80, eps=1e-3)
            along, ticks, labels = path.get_linear_kpoint_axis()
            axis = {"along": along.tolist(), "ticks": ticks.tolist(), "labels": labels}
            yield self.measure("phonons", name, pairs, partial(self._bands, host, path.kpts), axis=axis)

    def _bands(self, host: Atoms, points: np.ndarray, _: Side, *frames: Atoms) -> Any:
        phonon = solve_phonons(host, self._repeats(host), [atoms.get_forces() for atoms in frames])
        return phonon.run_qpoints(points).frequencies.round(4)
