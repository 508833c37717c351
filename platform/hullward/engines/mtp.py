"""Our own moment tensor potentials as an engine."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from hullward import mtp
from hullward.crystals.batches import Cells
from hullward.crystals.forces import Evaluations, Forces
from hullward.crystals.formulas import parse_elements
from hullward.engines.batched import BatchedEngine
from hullward.engines.processes import usable_cores
from hullward.errors import InputError, ProgramError


def one_source(given: str | Path | Sequence[str | Path]) -> str:
    """The single potential that the option `files` names."""
    sources = [given] if isinstance(given, str | Path) else given
    if len(sources) != 1:
        raise InputError(f"the engine mtp takes one potential, not {len(sources)}")
    return str(sources[0])


def is_file(source: str | Path) -> bool:
    """Whether this means a file, even a missing one, and not a stored potential."""
    return Path(source).suffix.lower() in MTP.suffixes or Path(source).is_file()


def read_for(path: str, order: str | Sequence[str] | None, elements: Iterable[str]) -> "mtp.Potential":
    """The potential in a file. MLIP's own files only number their species, which `order` then names.

    A single species needs no `order`: it is the one element asked for.
    """
    symbols = list(elements)
    try:
        return mtp.read_mtp(path, parse_elements(order) if order else None)
    except InputError:
        if order or len(symbols) != 1:
            raise
        return mtp.read_mtp(path, symbols)


def _digest(potential: "mtp.Potential", grades: bool) -> str:
    """A hash of the coefficients, the same for a stored potential and for its exported file."""
    digest = hashlib.sha256()
    for name, array in sorted(potential.to_arrays().items()):
        if name != "error_factor" and (grades or not name.startswith("active_")):
            text = array.dtype.kind == "U"
            digest.update(f"{name}{array.shape}".encode())
            digest.update(repr(array.tolist()).encode() if text else array.astype("<f8").tobytes())
    return digest.hexdigest()[:16]


@dataclass(frozen=True, kw_only=True)
class MTP(BatchedEngine):
    """`files` holds one `.mtp` or `.almtp` file, and `order` its elements, if it does not name them.

    A relaxation fails where the extrapolation grade would pass `max_grade`; None sets no limit.
    """

    name: ClassVar[str] = "mtp"
    suffixes: ClassVar[tuple[str, ...]] = (".mtp", ".almtp")

    files: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    digest: str = ""
    max_grade: float | None = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_grade is not None:
            self._require_positive("max_grade")

    @classmethod
    def for_elements(cls, elements: Iterable[str], preset: str, **options: Any) -> "MTP":
        files = [str(Path(one_source(options.pop("files", []))).resolve())]
        potential = read_for(files[0], options.pop("order", None), elements)
        engine = cls(files=files, order=list(potential.elements), digest=_digest(potential, True), **options)
        return engine._with(potential)

    def _load(self) -> "mtp.Potential":
        potential = mtp.read_mtp(self.files[0], self.order)
        if _digest(potential, True) != self.digest:
            raise ProgramError(f"{self.files[0]} has changed since this work was set up")
        return potential

    def _with(self, potential: "mtp.Potential") -> Self:
        self.__dict__["potential"] = potential
        return self

    @cached_property
    def potential(self) -> "mtp.Potential":
        return self._load()

    def __getstate__(self) -> dict[str, Any]:
        """The potential goes along, so that the other process needs neither the file nor the database."""
        return super().__getstate__() | {"potential": replace(self.potential, report=None)}

    @property
    def title(self) -> str:
        return Path(self.files[0]).name

    @property
    def program(self) -> str:
        return "hullward MTP"

    @property
    def elements(self) -> tuple[str, ...]:
        return self.potential.elements

    @cached_property
    def _coefficients(self) -> str:
        return _digest(self.potential, False)

    @cached_property
    def _edge(self) -> dict[str, Any]:
        """What decides where a relaxation is stopped."""
        if self.max_grade is None or self.potential.active_set is None:
            return {}
        return {"max_grade": float(self.max_grade), "active_set": _digest(self.potential, True)}

    def physics(self) -> dict[str, Any]:
        return {"potential": self._coefficients, "elements": list(self.elements)}

    @property
    def method(self) -> dict[str, Any]:
        return super().method | self._edge

    def check(self, elements: Iterable[str]) -> None:
        self._require_elements(elements)

    def static_cost(self, atoms: Atoms) -> float:
        return 2e-5 * (len(atoms) + 5)

    def evaluate(self, cells: Cells, threads: int) -> Evaluations:
        return mtp.evaluate_cells(self.potential, None, cells, threads)

    def guarded(self, cells: Cells, threads: int) -> Evaluations:
        return mtp.evaluate_cells(self.potential, self.max_grade, cells, threads)

    def unguarded(self) -> Self:
        return replace(self, max_grade=None)._with(self.potential)

    def grades(self, frames: Sequence[Atoms]) -> np.ndarray | None:
        return mtp.grade(self.potential, frames, usable_cores()) if self.potential.active_set else None

    def dynamics(self, atoms: Atoms) -> Forces:
        self.check_structure(atoms)
        return mtp.MTPForces(self.potential, atoms, usable_cores())

    def as_calculator(self) -> BaseCalculator:
        return mtp.MTPCalculator(self.potential, threads=usable_cores())
