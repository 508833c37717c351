"""Any ASE calculator as an engine, and atomate2's force fields."""

import hashlib
import json
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import get_calculator_class
from ase.stress import full_3x3_to_voigt_6_stress

from hullward.engines.base import PotentialEngine, Result
from hullward.engines.processes import scratch_folder
from hullward.errors import InputError, ProgramError


def file_digest(path: str | Path) -> str:
    """A hash of a file's content, so that a method follows its potential and not the file's name."""
    try:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise ProgramError(f"cannot read the potential {path}: {error.strerror}") from None


@dataclass(frozen=True, kw_only=True)
class Calculator(PotentialEngine):
    """`calculator` is a name that ASE knows (`emt`), or `module:callable`; it is called with `arguments`.

    An argument that names a file counts by that file's content, kept in `digests`.
    """

    name: ClassVar[str] = "ase"

    calculator: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.calculator:
            raise InputError(f"the engine {self.name} needs a calculator, as in --calculator NAME")

    @classmethod
    def for_elements(cls, elements: Iterable[str], preset: str, **options: Any) -> "Calculator":
        arguments = options.pop("arguments", {})
        if not isinstance(arguments, dict):
            raise InputError(f"""arguments must be a JSON object like {{"sigma": 2.5}}, not {arguments!r}""")
        files = {
            key: str(Path(value).resolve())
            for key, value in arguments.items()
            if isinstance(value, str | Path) and len(str(value)) < 256 and Path(value).is_file()
        }
        try:
            plain = json.loads(json.dumps(arguments | files, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(f"a calculator's arguments must be plain JSON data: {error}") from None
        digests = {key: file_digest(path) for key, path in files.items()}
        return cls._from_preset(preset, {"arguments": plain, "digests": digests}, options)

    @property
    def title(self) -> str:
        return f"ase:{self.calculator}" if self.name == "ase" else self.calculator

    def physics(self) -> dict[str, Any]:
        return {
            "calculator": self.calculator,
            "arguments": self.arguments | self.digests,
            "scale": self.energy_scale,
        }

    def check(self, elements: Iterable[str]) -> None:
        for key, digest in self.digests.items():
            if file_digest(self.arguments[key]) != digest:
                raise InputError(f"{self.arguments[key]} has changed since this work was set up")
        if lacking := {"energy", "forces", "stress"} - set(self._instance.implemented_properties):
            raise InputError(f"the calculator {self.calculator} gives no {' or '.join(sorted(lacking))}")

    def _make(self) -> Any:
        if ":" in self.calculator:
            return pkgutil.resolve_name(self.calculator)(**self.arguments)
        return get_calculator_class(self.calculator.lower())(**self.arguments)

    @cached_property
    def _instance(self) -> Any:
        try:
            return self._make()
        except Exception as error:  # anyone's constructor may raise anything
            raise ProgramError(
                f"could not make the calculator {self.calculator}: {type(error).__name__}: {error}"
            ) from None

    @cached_property
    def _program(self) -> str:
        kind = type(self._instance)
        try:
            return f"{kind.__name__} {metadata.version(kind.__module__.partition('.')[0])}"
        except metadata.PackageNotFoundError:
            return kind.__name__

    def static(self, atoms: Atoms) -> Result:
        calculator = self._instance
        if not (hasattr(calculator, "write_input") or hasattr(calculator, "write_inputfiles")):
            return self._evaluate(atoms)
        # Calculators that work through files would overwrite each other's.
        with scratch_folder() as calculator.directory:
            return self._evaluate(atoms)

    def _evaluate(self, atoms: Atoms) -> Result:
        periodic, calculator = atoms.copy(), self._instance
        periodic.pbc = True
        # CHGNet divides by a signed volume, which turns a left-handed cell's stress round.
        # The inverted cell spans the same lattice.
        if periodic.cell.handedness < 0:
            periodic.cell = -periodic.cell.array
        stress = np.array(calculator.get_stress(periodic), float)
        # Each further question would compare the whole structure with the last one.
        found = getattr(calculator, "results", {})
        forces = found["forces"] if "forces" in found else calculator.get_forces(periodic)
        energy = found.get("free_energy", found.get("energy"))
        return Result(
            atoms=atoms.copy(),
            energy=float(calculator.get_potential_energy(periodic) if energy is None else energy),
            forces=np.array(forces, float),
            stress=stress if stress.shape == (6,) else full_3x3_to_voigt_6_stress(stress),
            program=self._program,
        )


@dataclass(frozen=True, kw_only=True)
class ForceField(Calculator):
    """A machine-learned force field by its name in atomate2, such as `CHGNet` or `MACE-MP-0`."""

    name: ClassVar[str] = "forcefield"

    @classmethod
    def for_elements(cls, elements: Iterable[str], preset: str, **options: Any) -> Calculator:
        """The arguments start from those of atomate2's makers, which name the model and the unit of stress.

        Its `ase_calculator` leaves both to each package, and matgl's own unit is GPa.
        """
        from atomate2.forcefields.utils import MLFF, ForceFieldMixin

        given = super().for_elements(elements, preset, **options)
        try:
            usual = ForceFieldMixin(MLFF(given.calculator), calculator_kwargs=given.arguments)
        except ValueError:
            known = ", ".join(member.value for member in MLFF if member is not MLFF.Forcefield)
            raise ProgramError(f"atomate2 has no force field {given.calculator!r}; it has {known}") from None
        return replace(given, arguments=usual.calculator_kwargs)

    def physics(self) -> dict[str, Any]:
        # Labels from any other cell may have the wrong sign of stress, and are not reused.
        return super().physics() | {"cell": "right-handed"}

    def _make(self) -> Any:
        try:
            from atomate2.forcefields.utils import MLFF, ase_calculator

            return ase_calculator(MLFF(self.calculator), **self.arguments)
        except ImportError as error:
            raise ImportError(f"{error}. Install this force field's package with pip") from None
