"""What all parts of a verification share: the relaxed phases of both sides, and the form of a part."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from ase import Atoms

from hullward.assyst.settings import Scope
from hullward.assyst.verify.summary import QUANTITIES, Row
from hullward.engines import CalculationError, Engine, Task
from hullward.thermo.entries import formation_energy, per_atom
from hullward.thermo.hull import Hull

SIDES = ("reference", "potential")
Answer = Atoms | str
"""A structure with its energy, forces and stress, or the reason why there is none."""


@dataclass(frozen=True)
class Side:
    """The phases as the engine or the potential has relaxed them, by name."""

    phases: Mapping[str, Atoms]

    @cached_property
    def hull(self) -> Hull:
        return Hull.of_frames(self.phases.values())

    def excess(self, atoms: Atoms, **chemical_potentials: float) -> float:
        """The energy (eV) above the atoms' ground states, or above the given chemical potentials."""
        zeros = {**self.hull.zeros, **chemical_potentials}
        return len(atoms) * formation_energy(per_atom(atoms), Counter(atoms.get_chemical_symbols()), zeros)

    def e_form(self, atoms: Atoms) -> float:
        """The formation energy in eV/atom, from this side's own ground states."""
        return self.excess(atoms) / len(atoms)


def answers_of(engine: Engine, frames: Sequence[Atoms], task: Task = "static") -> list[Answer]:
    """What an engine gives for each structure, computed in this process."""
    found = engine.run_many(frames, task)
    return [each.cause if isinstance(each, CalculationError) else each.labelled() for each in found]


@dataclass(frozen=True)
class Bench:
    """The potential under test, `tested`, and the `engine` that it is held against, each with its phases.

    `failures` says why the potential could not relax a phase; its side then has the engine's geometry.
    """

    elements: Sequence[str]
    engine: Engine
    tested: Engine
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
                n
                for n, a in phases.items()
                if a.symbols.species() == {symbol} and hull.e_above_hull(a) < 1e-4
            )
            for symbol in self.elements
        }

    @property
    def hosts(self) -> dict[str, Atoms]:
        """The engine's phases, less the lattices that lost to their element's ground state."""
        lost = self.rivals - set(self.ground_states.values())
        return {name: atoms for name, atoms in self.reference.phases.items() if name not in lost}

    def grades(self, frames: Sequence[Atoms]) -> list[float | None]:
        """The potential's extrapolation grades, where it has them."""
        found = self.tested.grades(frames) if frames else None
        return [None] * len(frames) if found is None else found.clip(max=1e12).tolist()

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
    """`skipped` lists what the cap on the size has left out, and `grades` are those of all its structures."""

    bench: Bench
    skipped: list[str] = field(default_factory=list)
    grades: list[float | None] = field(default_factory=list)

    # Whether the engine's structures come from the potential, and so cannot serve another.
    follows_potential: ClassVar[bool] = False

    def tuned(self, engine: Engine) -> Engine:
        """Either side's engine, as precise as this part needs it."""
        return engine

    @property
    def engine(self) -> Engine:
        return self.tuned(self.bench.engine)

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

    def compare(self, cases: Sequence[Case], references: Sequence[Answer]) -> list[Row]:
        """Run the potential on the cases, and set its answers beside the engine's `references`."""
        starts, own = [self.own(case) for case in cases], dict[int, Answer]()
        for task in {case.task for case in cases}:
            indices = [index for index, case in enumerate(cases) if case.task == task]
            own |= zip(
                indices,
                answers_of(self.tuned(self.bench.tested), [starts[i] for i in indices], task),
                strict=True,
            )
        ends = [end if isinstance(end := own[index], Atoms) else start for index, start in enumerate(starts)]
        grades, groups = self.bench.grades(ends), defaultdict(list)
        for index, case in enumerate(cases):
            groups[case.group].append(Pair(case, references[index], own[index], grades[index]))
        self.grades += grades
        return list(self.rows(groups))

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
        values = {}
        for side in SIDES:
            found = [getattr(pair, side) for pair in pairs]
            if reason := next((answer for answer in found if isinstance(answer, str)), None):
                row["failure"] = row.get("failure") or f"{side}: {reason}"
            elif not np.isfinite(number := value(getattr(self.bench, side), *found)).all():
                row["failure"] = row.get("failure") or f"{side}: no finite value"
            else:
                values[side] = np.asarray(number, dtype=float).tolist()
        if len(values) == len(SIDES):
            row["error"] = QUANTITIES[quantity].error(**values)
        return row | ({"bands": values} if any(map(np.ndim, values.values())) else values)
