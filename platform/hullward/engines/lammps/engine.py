"""Any pair style of LAMMPS. One `lmp` process answers all of an engine's calculations."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase import Atoms, units
from ase.cell import Cell
from ase.data import atomic_masses, atomic_numbers
from ase.geometry import minkowski_reduce
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress

from hullward.crystals.forces import Forces
from hullward.crystals.formulas import ATOMIC_NUMBERS, split_symbols
from hullward.engines.base import CalculationError, PotentialEngine, Result, Task
from hullward.engines.digests import file_digest
from hullward.engines.lammps.dynamics import LammpsForces
from hullward.engines.lammps.potentials import describe, read_text
from hullward.engines.lammps.scripts import is_script, link, parse_script
from hullward.engines.lammps.session import Session
from hullward.errors import InputError, ProgramError

# The unit of energy in eV, and LAMMPS's own constant for a pressure of that energy per Å³.
_UNITS = {"metal": (1.0, 1.6021765e6), "real": (units.kcal / units.mol, 68568.415)}
_QUANTITIES = " ".join(f"$({name}:%.17g)" for name in ["pe", "pxx", "pyy", "pzz", "pyz", "pxz", "pxy"])
_VACUUM = 60.0  # Å, beyond any cutoff


@dataclass(frozen=True, kw_only=True)
class Lammps(PotentialEngine):
    """`files` holds the potential's files, or one file of LAMMPS commands that load it.

    Attributes:
        pair_style: for files whose kind neither their content nor their name tells.
        pair_coeff: lines to go with `pair_style`, in place of a file of commands.
        order: the elements of the potential's types; as an option, also its own labels for them.
        labels: what the files call those types, if not by their symbols.
        commands: those that load the potential, if the user wrote them.
    """

    name: ClassVar[str] = "lammps"

    files: list[str]
    digests: list[str]
    pair_style: str
    pair_coeff: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    called: str = ""

    @classmethod
    def for_elements(cls, elements: Iterable[str], preset: str, **options: Any) -> "Lammps":
        files = [str(Path(file).resolve()) for file in _listed(options.pop("files", []))]
        order = [_name(word) for text in _listed(options.pop("order", [])) for word in split_symbols(text)]
        style, lines = options.pop("pair_style", None), _listed(options.pop("pair_coeff", []))
        style = " ".join(str(style).split()) if style else None
        digests = [file_digest(file) for file in files]
        if files and not lines and (found := describe(files, style, order)):
            labels = found.labels if found.labels != found.elements else []
            settings = {"pair_style": found.style, "order": found.elements, "labels": labels}
            return cls._from_preset(preset, settings | {"files": files, "digests": digests}, options)
        if style and lines:
            called, text = (
                style,
                "\n".join([f"pair_style {style}", *(f"pair_coeff {line}" for line in lines)]),
            )
        elif len(files) == 1 and is_script(text := read_text(files[0])):
            called, text = Path(files[0]).name, text.encode("latin-1").decode("utf-8-sig", "replace")
        else:
            raise InputError(
                f"the pair style of {' and '.join(files) or 'this potential'} is not known. Give the option "
                "pair_style, or a file with LAMMPS's pair_style and pair_coeff lines as the potential"
            )
        script = parse_script(text, called, [*(Path(file).parent for file in files), Path()], order)
        settings = {
            "files": script.files,
            "digests": [file_digest(file) for file in script.files],
            "pair_style": [line for line in script.commands if line.startswith("pair_style")][-1].split()[1],
            "order": script.elements,
            "commands": script.commands,
        }
        return cls._from_preset(preset, settings, {"called": called}, options)

    @property
    def title(self) -> str:
        return self.called or Path(self.files[-1]).name

    @property
    def elements(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.order))

    def physics(self) -> dict[str, Any]:
        given = {"labels": list(self.labels), "commands": list(self.commands)}
        always = {
            "pair_style": self.pair_style,
            "potential": list(self.digests),
            "elements": list(self.order),
        }
        return always | {key: value for key, value in given.items() if value}

    def check(self, elements: Iterable[str]) -> None:
        self._require_elements(elements)
        self._check_files()
        try:
            self._session()
        except CalculationError as error:
            raise ProgramError(f"{self.title} could not be loaded. {error.message}") from None

    def _check_files(self) -> None:
        for file, digest in zip(self.files, self.digests, strict=True):
            if file_digest(file) != digest:
                raise ProgramError(f"{file} has changed since this work was set up")

    def _starting(self, *starts: str) -> list[str]:
        return [line for line in self.commands if line.startswith(starts)]

    @property
    def _units(self) -> str:
        return "real" if "units real" in self.commands else "metal"

    @property
    def _has_charges(self) -> bool:
        coulomb = any("coul" in line for line in self._starting("pair_style"))
        return coulomb or bool(self._starting("atom_style", "set", "fix"))

    def check_structure(self, atoms: Atoms, task: Task = "static") -> None:
        """A Coulomb term takes the structure's charges, unless the potential sets them itself."""
        needs_charges = self._has_charges and not self._starting("set", "fix")
        if needs_charges and not atoms.get_initial_charges().any():
            raise InputError(
                f"{self.title} needs charges: give the structure initial charges, or `set` them by type"
            )
        periodic_sum = self._starting("kspace_style")
        self._refuse(
            atoms, task, {*(["charges"] if needs_charges else []), *([] if periodic_sum else ["open"])}
        )
        self._require_elements(atoms.symbols.species())

    def _pair_lines(self, links: Sequence[str]) -> list[str]:
        if self.commands:
            return [line for line in self.commands if not line.startswith(("units", "atom_style", "set"))]
        names = " ".join(self.labels or self.order)
        if self.pair_style == "eam":
            coefficients = [f"{number} {number} {name}" for number, name in enumerate(links, 1)]
        elif self.pair_style.startswith("meam") and len(links) == 2:
            coefficients = [f"* * {links[0]} {names} {links[1]} {names}"]
        else:
            coefficients = [f"* * {' '.join(links)} {names}"]
        return [f"pair_style {self.pair_style}", *(f"pair_coeff {line}" for line in coefficients)]

    def _session(self) -> Session:
        session = self.__dict__.get("session")
        if not session or not session.close.alive:
            self._check_files()
            links = {link(index, file): file for index, file in enumerate(self.files)}
            setup = [
                f"units {self._units}",
                f"atom_style {'charge' if self._has_charges else 'atomic'}",
                "region box prism 0 10 0 10 0 10 0 0 0",
                f"create_box {len(self.order)} box",
                *(f"mass {n} {atomic_masses[atomic_numbers[s]]}" for n, s in enumerate(self.order, 1)),
                *self._pair_lines(list(links)),
                "neighbor 0.0 bin",
                "neigh_modify one 10000",
                "thermo_style custom pe pxx pyy pzz pyz pxz pxy",
                # LAMMPS notices missing coefficients only when it runs, and cannot sum over no charges.
                *([] if self._has_charges else ["run 0 post no"]),
            ]
            session = self.__dict__["session"] = Session(links, setup)
        return session

    def dynamics(self, atoms: Atoms) -> Forces:
        if self._has_charges or self._units != "metal" or not atoms.pbc.all():
            return super().dynamics(atoms)
        own = replace(self)  # A copy has no session yet.
        own.run(atoms)
        return LammpsForces(own._session(), atoms)

    def static(self, atoms: Atoms) -> Result:
        # ReaxFF sizes its buffers by the first structure, and ends LAMMPS when a later one outgrows them.
        if any("reax" in line for line in self._starting("pair_style")):
            with contextlib.suppress(CalculationError):
                return self._compute(atoms)
        return self._compute(atoms)

    def _compute(self, atoms: Atoms) -> Result:
        # LAMMPS wants a right-handed, lower triangular cell.
        reduced = np.array(minkowski_reduce(_with_vacuum(atoms))[0])
        box, rotation = Cell(reduced * np.sign(np.linalg.det(reduced))).standard_form()
        fractional = np.clip(box.scaled_positions(atoms.positions @ rotation.T) % 1, 1e-12, 1 - 1e-12)
        (xx, _, _), (xy, yy, _), (xz, yz, zz) = box.array.tolist()
        charges = atoms.get_initial_charges().tolist() if self._has_charges else []
        session = self._session()
        answer = session.ask(
            "delete_atoms group all",
            f"change_box all x final 0 {xx} y final 0 {yy} z final 0 {zz} "
            f"xy final {xy} xz final {xz} yz final {yz} units box",
            *(
                f"create_atoms {self.order.index(symbol) + 1} single {x} {y} {z} units box"
                for symbol, (x, y, z) in zip(atoms.symbols, (fractional @ box.array).tolist(), strict=True)
            ),
            *(f"set atom {number} charge {charge}" for number, charge in enumerate(charges, 1)),
            *self._starting("set"),
            "run 0 post no",
            "write_dump all custom forces fx fy fz modify sort id header no format float %.17g",
            answer=_QUANTITIES,
        )
        energy, *pressure = map(float, answer)
        forces = np.array((session.folder / "forces").read_text().split(), float).reshape(-1, 3)
        if len(forces) != len(atoms):
            raise CalculationError("crash", f"LAMMPS kept {len(forces)} of {len(atoms)} atoms")
        unit, per_pressure = _UNITS[self._units]
        stress = rotation.T @ voigt_6_to_full_3x3_stress(pressure) @ rotation * unit / -per_pressure
        if not atoms.pbc.all():
            stress *= box.volume / (atoms.cell.volume or 1)
        voigt = full_3x3_to_voigt_6_stress(stress)
        return Result(atoms.copy(), unit * energy, unit * forces @ rotation, voigt, session.program)


def _with_vacuum(atoms: Atoms) -> np.ndarray:
    """The cell, with each open direction so long that no atom meets an image there."""
    if atoms.pbc.all():
        return atoms.cell.array
    cell = Cell(atoms.cell.array * atoms.pbc[:, None]).complete().array
    lengths = np.ptp(atoms.positions @ cell.T, axis=0) + _VACUUM
    return cell * np.where(atoms.pbc, 1, lengths)[:, None]


def _listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value]) if item is not None]


def _name(word: str) -> str:
    """An element's symbol in any letter case, or else a potential's own label."""
    return word.capitalize() if word.islower() and word.capitalize() in ATOMIC_NUMBERS else word
