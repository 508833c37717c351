"""The potential under test: a moment tensor potential, or any engine. It runs in this process."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

from ase import Atoms
from ase.calculators.calculator import BaseCalculator, Calculator
from ase.calculators.singlepoint import SinglePointCalculator

from hullward import mtp
from hullward.db import store
from hullward.db.potentials import find_model
from hullward.engines import CalculationError, Engine, Task, load_engine, make_engine
from hullward.errors import InputError
from hullward.flows.mtp_files import load_potential
from hullward.settings import load_settings

Answer = Atoms | str
"""A structure with its energy, forces and stress, or the reason why there is none."""

_ASE = "ase:"


class Subject(ABC):
    name: str

    @abstractmethod
    def run(self, frames: Sequence[Atoms], task: Task = "static") -> list[Answer]: ...

    @abstractmethod
    def calculator(self) -> BaseCalculator: ...

    def grades(self, frames: Sequence[Atoms]) -> list[float | None]:
        """Extrapolation grades, where the potential has them."""
        return [None] * len(frames)


@dataclass
class MTPSubject(Subject):
    name: str
    potential: mtp.Potential

    def run(self, frames: Sequence[Atoms], task: Task = "static") -> list[Answer]:
        cores, copies = load_settings().cores, [atoms.copy() for atoms in frames]
        if task == "static":
            for atoms, predicted in zip(copies, self.potential.predict(frames, cores), strict=True):
                atoms.calc = SinglePointCalculator(atoms, **predicted._asdict())
            return list(copies)
        # No limit on the grade: stopping there would keep the worst errors out of the mean.
        ends = mtp.relax(
            self.potential, copies, cast(Any, task), fmax=3e-3, smax=5e-5, max_grade=None, threads=cores
        )
        reasons = {
            "extrapolating": "atoms came closer than any in the training set",
            "unconverged": "unconverged",
        }
        return [end.atoms if end.status == "converged" else reasons[end.status] for end in ends]

    def calculator(self) -> BaseCalculator:
        return mtp.MTPCalculator(self.potential, threads=load_settings().cores)

    def grades(self, frames: Sequence[Atoms]) -> list[float | None]:
        if self.potential.active_set is None:
            return super().grades(frames)
        return mtp.grade(self.potential, frames, load_settings().cores).clip(max=1e12).tolist()


@dataclass
class EngineSubject(Subject):
    name: str
    engine: Engine

    def run(self, frames: Sequence[Atoms], task: Task = "static") -> list[Answer]:
        def answer(atoms: Atoms) -> Answer:
            try:
                return self.engine.run(atoms, task).labelled()
            except CalculationError as error:
                return error.cause

        return list(map(answer, frames))

    def calculator(self) -> BaseCalculator:
        return _EngineCalculator(self.engine)


class _EngineCalculator(Calculator):
    implemented_properties: ClassVar = ["energy", "forces"]  # type: ignore[misc]

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.engine = engine

    def calculate(self, atoms: Any = None, properties: Any = None, system_changes: Any = None) -> None:
        super().calculate(atoms)
        result = self.engine.static(atoms)
        self.results = {"energy": result.energy, "forces": result.forces}


def find_subject(words: Sequence[str], elements: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Plain data for `load_subject`, and the elements to test, from what a user typed.

    That is an MTP's file or stored name, LAMMPS's one or two files, or `ase:` and a calculator.
    """
    first, name = words[0], " ".join(Path(word).name for word in words)
    is_mtp_file = Path(first).suffix.lower() in (".mtp", ".almtp")
    if len(words) == 1 and first.startswith(_ASE):
        if not elements:
            raise InputError(f"name the elements to test {first} on, with --elements")
        engine = make_engine("ase", elements, calculator=first.removeprefix(_ASE))
        return {"name": first, "engine": engine.spec}, sorted(elements)
    if len(words) > 1 or (Path(first).is_file() and not is_mtp_file):
        engine = make_engine("lammps", elements, files=list(words))
        return {"name": name, "engine": engine.spec}, sorted(elements or engine.spec["order"])
    if is_mtp_file:
        try:
            potential = mtp.read_mtp(first)
        except InputError:
            # MLIP's own files number their species, which `elements` then names.
            potential = mtp.read_mtp(first, elements or None)
        spec = {"name": name, "arrays": store.save_arrays(potential.to_arrays())}
    else:
        spec = {"model": find_model(first)["_id"]}
        potential = load_potential(spec["model"])
    if strangers := sorted(set(elements) - set(potential.elements)):
        raise InputError(f"{first} covers {', '.join(potential.elements)}, but not {', '.join(strangers)}")
    return spec, sorted(elements or potential.elements)


def load_subject(spec: Mapping[str, Any]) -> Subject:
    if "engine" in spec:
        return EngineSubject(spec["name"], load_engine(spec["engine"]))
    model = find_model(spec["model"]) if "model" in spec else spec
    potential = mtp.Potential.from_arrays(store.load_arrays(model["arrays"]))
    return MTPSubject(model.get("name") or spec["model"], potential)
