"""Whether a potential is safe to run: repulsion at short distances, and molecular dynamics."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
from ase import Atoms, units
from ase.geometry import find_mic
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import thermalize_momenta

from hullward.assyst.settings import Scope
from hullward.assyst.verify.bench import Case, Pair, Part, answers_of
from hullward.assyst.verify.summary import Row
from hullward.crystals import cells
from hullward.crystals.random.filters import dimer, hard_radii
from hullward.crystals.random.packing import clearance
from hullward.engines import Engine
from hullward.errors import HullwardError

SHORTEST = 1.5  # Å, or 0.8 of the radii's sum if that is less
_SPACING = 0.02  # Å
_OVERLAP = 0.75  # of the radii's sum: a run in which atoms come closer has collapsed
_LARGE = 32  # atoms in a host that needs no repeating
_COLD, _CHECK_EVERY, _EXPANSION = 300.0, 20, 1.08


class Repulsion(Part):
    """Two atoms are pushed together, alone and in a crystal. The engine gives a few points of each dimer."""

    def _range(self, first: str, second: str) -> tuple[float, float]:
        radii = hard_radii([first, second])
        contact = radii[first] + radii[second]
        return contact, min(SHORTEST, 0.8 * contact)

    def cases(self) -> Iterator[Case]:
        for first, second in itertools.combinations_with_replacement(self.bench.elements, 2):
            for distance in np.linspace(*self._range(first, second), 4).tolist():
                name = f"{first}–{second}"
                yield Case(
                    name,
                    f"{name} at {distance:.2f} Å",
                    dimer(first, second, distance),
                    details={"distance": distance},
                )

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        for name, pairs in groups.items():
            for pair in pairs:
                yield self.measure(
                    "dimer force",
                    pair.case.name,
                    [pair],
                    lambda _, atoms: atoms.get_forces()[1, 2],
                    kind=name,
                    **pair.case.details,
                )
            first, second = name.split("–")
            names = (self.bench.ground_states[symbol] for symbol in (first, second))
            hosts = {phase: self.bench.potential.phases[phase] for phase in names}
            yield from squeeze(self.bench.tested, first, second, hosts, *self._range(first, second))


def squeeze(
    tested: Engine, first: str, second: str, hosts: Mapping[str, Atoms], contact: float, shortest: float
) -> Iterator[Row]:
    """Push two atoms together from `contact` to `shortest` (Å), alone and as neighbours in `hosts`."""
    kind = f"{first}–{second}"
    distances = np.linspace(contact, shortest, round((contact - shortest) / _SPACING) + 1).tolist()
    yield _repulsion(
        tested, f"{kind} alone", kind, distances, [dimer(first, second, d) for d in distances], 1
    )
    for name, host in hosts.items():
        yield _repulsion(
            tested, f"{kind} in {name}", kind, distances, *_in_crystal(host, first, second, distances)
        )


def _repulsion(
    tested: Engine, name: str, kind: str, distances: list[float], frames: list[Atoms], partner: int
) -> Row:
    """Atom 0 and its `partner` pass if, once they repel each other, they do so all the way in."""
    forces = []
    for atoms, answer in zip(frames, answers_of(tested, frames), strict=True):
        axis = atoms.get_distance(0, partner, mic=True, vector=True)
        pull = (
            np.zeros(3) if isinstance(answer, str) else answer.get_forces()[partner] - answer.get_forces()[0]
        )
        forces.append(float(pull @ axis / np.linalg.norm(axis) / 2))
    onwards = itertools.dropwhile(lambda point: point[1] <= 0, zip(distances, forces, strict=True))
    held = [distance for distance, _ in itertools.takewhile(lambda point: point[1] > 0, onwards)]
    return {
        "quantity": "repulsion",
        "name": name,
        "kind": kind,
        "passed": held[-1:] == distances[-1:],
        "note": f"repulsive down to {held[-1]:.2f} Å" if held else "never repulsive",
        "curve": [distances, forces],
    }


def _in_crystal(host: Atoms, first: str, second: str, distances: list[float]) -> tuple[list[Atoms], int]:
    """Atom 0 and its nearest neighbour, made these elements, at each distance; and that neighbour's index."""
    crystal = host.repeat(np.ceil(8.0 / host.cell.lengths()).astype(int).clip(min=1 + (len(host) < _LARGE)))
    vectors, lengths = find_mic(crystal.positions[1:] - crystal.positions[0], crystal.cell)
    nearest = int(lengths.argmin())
    crystal.symbols[[0, nearest + 1]] = (second, first) if crystal[0].symbol == second else (first, second)
    frames = [crystal.copy() for _ in distances]
    for atoms, distance in zip(frames, distances, strict=True):
        shift = vectors[nearest] * (1 - distance / lengths[nearest]) / 2
        atoms.positions[[0, nearest + 1]] += shift, -shift
    return frames, nearest + 1


class Dynamics(Part):
    """Each element and a random alloy of all are heated at constant volume, with the potential alone."""

    def _systems(self) -> Iterator[tuple[str, Atoms | None]]:
        bench = self.bench
        for name in bench.ground_states.values():
            yield name, cells.supercell(bench.reference.phases[name], 12.0, bench.scope.max_atoms)
        if len(bench.elements) > 1:
            volume = bench.vegard(dict.fromkeys(bench.elements, 1))
            alloy = cells.supercell(
                cells.elemental(bench.elements[0], "fcc", volume), 12.0, bench.scope.max_atoms
            )
            if alloy:
                alloy.symbols = np.random.default_rng(0).permutation(np.resize(bench.elements, len(alloy)))
            yield "".join(bench.elements) + " random", alloy

    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]:
        for name, atoms in self._systems():
            if self.fits(name, atoms) and atoms:
                row, snapshots = heat(self.bench.tested, name, atoms, self.bench.scope)
                grades = self.bench.grades(snapshots)
                self.grades += grades
                yield row | {"grade": max((grade for grade in grades if grade is not None), default=None)}


def heat(tested: Engine, name: str, atoms: Atoms, scope: Scope) -> tuple[Row, list[Atoms]]:
    """Heat a slightly expanded copy for half of the steps, then hold. Returns the check and snapshots."""
    snapshots: list[Atoms] = []
    fault = _run(tested, cells.scaled(atoms, _EXPANSION), scope, snapshots)
    note = fault or f"stable for {scope.md_steps:,} steps up to {scope.kelvin:g} K"
    row = {"quantity": "dynamics", "name": f"{name}, {len(atoms)} atoms", "passed": not fault, "note": note}
    return row, snapshots


def _run(tested: Engine, atoms: Atoms, scope: Scope, snapshots: list[Atoms]) -> str | None:
    """Returns what went wrong, if anything did."""
    rng, radii = np.random.default_rng(0), hard_radii(atoms.symbols.species())
    cores = _OVERLAP * np.array([radii[symbol] for symbol in atoms.symbols])
    atoms.calc = tested.as_calculator()
    thermalize_momenta(atoms, _COLD, rng=rng)
    step = min(2.0, 0.5 * atoms.get_masses().min() ** 0.5) * units.fs
    dynamics = Langevin(atoms, step, temperature_K=_COLD, friction=0.01 / units.fs, fixcm=False, rng=rng)
    for done in range(0, scope.md_steps, _CHECK_EVERY):
        kelvin = float(np.interp(done, [0, scope.md_steps / 2], [_COLD, scope.kelvin]))
        dynamics.set_temperature(temperature_K=kelvin)
        where = f"near step {done + _CHECK_EVERY:,}, at {kelvin:.0f} K"
        try:
            dynamics.run(min(_CHECK_EVERY, scope.md_steps - done))
        except HullwardError:
            return f"no finite energy {where}"
        # Few atoms have a temperature that swings widely.
        if not atoms.get_temperature() < max(kelvin, _COLD) * (2 + 10 / len(atoms) ** 0.5):
            return f"ran away {where}"
        if clearance(np.array(atoms.cell.array), atoms.get_scaled_positions(), cores, 0) < 1:
            return f"atoms collapsed {where}"
        snapshots.append(atoms.copy())
    return None
