"""What all parts of a verification share: the relaxed phases of both sides, and the form of a part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from ase import Atoms

from hullward.engines import Engine, Task
from hullward.flows.verify.heights import EnergyHull
from hullward.flows.verify.subjects import Answer, Subject

SIDES = ("reference", "potential")
Row = dict[str, Any]


@dataclass(frozen=True)
class Scope:
    """`max_atoms` caps every cell. The SQS compositions step by 1/`sqs_grid`. Dynamics ends at `kelvin`."""

    max_atoms: int = 128
    max_index: int = 3
    sqs_grid: int = 16
    md_steps: int = 2000
    kelvin: float = 1500.0


@dataclass(frozen=True)
class Side:
    """The phases as the engine or the potential has relaxed them, by name."""

    phases: Mapping[str, Atoms]

    @cached_property
    def hull(self) -> EnergyHull:
        return EnergyHull(self.phases.values())

    def excess(self, atoms: Atoms, **chemical_potentials: float) -> float:
        """The energy (eV) above the atoms' ground states, or above the given chemical potentials."""
        zero = self.hull.zero | chemical_potentials
        return float(atoms.get_potential_energy() - sum(zero[symbol] for symbol in atoms.symbols))


@dataclass(frozen=True)
class Bench:
    """`failures` says why the potential could not relax a phase; its side then has the engine's geometry."""

    elements: Sequence[str]
    engine: Engine
    subject: Subject
    scope: Scope
    reference: Side
    potential: Side
    rivals: frozenset[str]
    failures: Mapping[str, str]

    @cached_property
    def ground_states(self) -> dict[str, str]:
        """The name of each element's lowest phase, by the engine. Within 0.1 meV/atom, the first wins."""
        hull, phases = self.reference.hull, self.reference.phases
        return {
            symbol: next(
                n for n, a in phases.items() if a.symbols.species() == {symbol} and hull.height(a) < 1e-4
            )
            for symbol in self.elements
        }

    @property
    def hosts(self) -> dict[str, Atoms]:
        """The engine's phases, less the lattices that lost to their element's ground state."""
        lost = self.rivals - set(self.ground_states.values())
        return {name: atoms for name, atoms in self.reference.phases.items() if name not in lost}

    def ground_state(self, symbol: str) -> Atoms:
        return self.reference.phases[self.ground_states[symbol]]

    def vegard(self, counts: Mapping[str, int]) -> float:
        """The mean volume of these atoms in their ground states, in Å³."""
        volumes = [
            self.ground_state(symbol).get_volume() / len(self.ground_state(symbol)) for symbol in counts
        ]
        return float(np.average(volumes, weights=list(counts.values())))


class Case(NamedTuple):
    """One calculation of the engine. Those of a `group` are compared together."""

    group: str
    name: str
    atoms: Atoms
    task: Task = "static"
    details: Mapping[str, Any] = {}


class Pair(NamedTuple):
    case: Case
    reference: Answer
    potential: Answer
    grade: float | None


@dataclass
class Part(ABC):
    """`skipped` lists what the cap on the size has left out.

    `grades` are those of structures with no case.
    """

    bench: Bench
    skipped: list[str] = field(default_factory=list)
    grades: list[float | None] = field(default_factory=list)

    # Whether the engine's structures come from the potential, and so cannot serve another.
    follows_potential: ClassVar[bool] = False

    @property
    def engine(self) -> Engine:
        return self.bench.engine

    def cases(self) -> Iterator[Case]:
        return iter(())

    def prepare(self, cases: list[Case]) -> list[Case]:
        """The cases as the engine gets them, if `follows_potential`."""
        return cases

    def own(self, case: Case) -> Atoms:
        """Where the potential starts from."""
        return case.atoms

    @abstractmethod
    def rows(self, groups: Mapping[str, list[Pair]]) -> Iterator[Row]: ...

    def fits(self, name: str, atoms: Atoms | None) -> bool:
        fitting = atoms is not None and len(atoms) <= self.bench.scope.max_atoms
        if not fitting:
            self.skipped.append(name)
        return fitting

    def measure(
        self, quantity: str, name: str, pairs: Sequence[Pair], value: Callable[..., Any], **details: Any
    ) -> Row:
        """A row of `value(side, *answers)` for both sides; where a calculation failed, of its reason."""
        grades = [pair.grade for pair in pairs if pair.grade is not None]
        row: Row = {"quantity": quantity, "name": name, "grade": max(grades, default=None), **details}
        for side in SIDES:
            found = [getattr(pair, side) for pair in pairs]
            if reason := next((answer for answer in found if isinstance(answer, str)), None):
                row["failure"] = row.get("failure") or f"{side}: {reason}"
            elif not np.isfinite(number := value(getattr(self.bench, side), *found)).all():
                row["failure"] = row.get("failure") or f"{side}: no finite value"
            else:
                row[side] = np.asarray(number, dtype=float).tolist()
        return row
