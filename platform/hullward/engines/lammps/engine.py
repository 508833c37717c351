"""EAM and MEAM potentials in LAMMPS. One `lmp` process answers all of an engine's calculations."""

import contextlib
import os
import subprocess
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase import Atoms
from ase.cell import Cell
from ase.data import atomic_masses, atomic_numbers
from ase.geometry import minkowski_reduce
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress

from hullward import programs
from hullward.crystals.forces import Forces
from hullward.crystals.formulas import parse_elements
from hullward.engines import processes
from hullward.engines.base import CalculationError, PotentialEngine, Result
from hullward.engines.calculators import file_digest
from hullward.engines.lammps.potentials import pair_style, potential_elements
from hullward.errors import InputError, ProgramError
from hullward.settings import load_settings

_BAR_PER_EV_A3 = 1.6021765e6  # LAMMPS's own constant in metal units
_ANSWER = "hullward:"
_QUANTITIES = " ".join(f"$({name}:%.17g)" for name in ["pe", "pxx", "pyy", "pzz", "pyz", "pxz", "pxy"])


def command() -> list[str]:
    if text := load_settings().lammps_command:
        return processes.user_command("lammps_command", text)
    return [str(programs.install("lammps") / "bin/lmp")]


class _Session:
    """A running LAMMPS with a potential loaded. It ends when this object goes."""

    def __init__(self, engine: "Lammps") -> None:
        stack = contextlib.ExitStack()
        self.close = weakref.finalize(self, stack.close)
        self.folder = stack.enter_context(processes.scratch_folder())
        self.process = stack.enter_context(
            processes.guarded(
                [*command(), "-log", "none", "-nocite"],
                self.folder,
                cwd=self.folder,
                env=processes.ONE_THREAD | processes.NO_NETWORK | dict(os.environ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
        )
        # Links keep the user's file names out of LAMMPS's command language.
        links = [f"potential{index}" for index in range(len(engine.files))]
        for link, file in zip(links, engine.files, strict=True):
            (self.folder / link).symlink_to(file)
        types = " ".join(engine.order)
        coefficients = (
            links[0] if engine.pair_style == "eam" else " ".join(f"{link} {types}" for link in links)
        )
        version = self.ask(
            "units metal",
            "atom_style atomic",
            "region box prism 0 10 0 10 0 10 0 0 0",
            f"create_box {len(engine.order)} box",
            *(f"mass {n} {atomic_masses[atomic_numbers[s]]}" for n, s in enumerate(engine.order, 1)),
            f"pair_style {engine.pair_style}",
            f"pair_coeff * * {coefficients}",
            "neighbor 0.0 bin",
            "neigh_modify one 10000",
            "thermo_style custom pe pxx pyy pzz pyz pxz pxy",
            answer="$(version)",
        )
        self.program = f"LAMMPS {version[0]}"

    def ask(self, *commands: str, answer: str) -> list[str]:
        """Run commands, then return the words that LAMMPS makes of `answer`."""
        # LAMMPS buffers its screen output, but closes a file that it has appended to.
        reply = f'print "{_ANSWER} {answer}" append /dev/stdout screen no'
        # Some file systems wait for the disk when a file is overwritten, but not for a new one.
        for name in ("commands", "forces"):
            (self.folder / name).unlink(missing_ok=True)
        (self.folder / "commands").write_text("\n".join([*commands, ""]))
        # Through a file, as a long script could fill both pipes at once.
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"include commands\n{reply}\n")
            self.process.stdin.flush()
        said = []
        for line in self.process.stdout:
            if _ANSWER in line:
                return line.partition(_ANSWER)[2].split()
            said.append(line.strip())
            if "ERROR" in line:
                break
        with contextlib.suppress(BrokenPipeError):
            self.close()
        raise CalculationError("crash", f"LAMMPS ended: {' '.join(said[-1:])}")


@dataclass(frozen=True, kw_only=True)
class Lammps(PotentialEngine):
    """`files` is an EAM file, or MEAM's library and parameter file.

    `order` lists the potential's elements.
    """

    name: ClassVar[str] = "lammps"

    files: list[str]
    digests: list[str]
    pair_style: str
    order: list[str] = field(default_factory=list)

    @classmethod
    def for_elements(cls, elements: Iterable[str], preset: str, **options: Any) -> "Lammps":
        given = options.pop("files", [])
        files = [str(Path(file).resolve()) for file in ([given] if isinstance(given, str | Path) else given)]
        digests = [file_digest(file) for file in files]
        style = options.pop("pair_style", None) or pair_style(files)
        order = potential_elements(style, files, parse_elements(options.pop("order", [])))
        return cls._from_preset(
            preset, {"files": files, "digests": digests, "pair_style": style, "order": order}, options
        )

    def physics(self) -> dict[str, Any]:
        return {"pair_style": self.pair_style, "potential": list(self.digests), "elements": list(self.order)}

    def check(self, elements: Iterable[str]) -> None:
        if missing := sorted(set(elements) - set(self.order)):
            raise InputError(f"{self.files[-1]} covers {', '.join(self.order)}, but not {', '.join(missing)}")
        if [file_digest(file) for file in self.files] != list(self.digests):
            raise InputError(f"{' or '.join(self.files)} has changed since this work was set up")
        try:
            self._session()
        except CalculationError as error:
            raise ProgramError(f"{self.files[-1]} could not be loaded. {error.message}") from None

    def _session(self) -> _Session:
        session = self.__dict__.get("session")
        if not session or not session.close.alive:
            session = self.__dict__["session"] = _Session(self)
        return session

    def dynamics(self, atoms: Atoms) -> Forces:
        from hullward.engines.lammps.dynamics import LammpsForces

        self.check_structure(atoms)
        return LammpsForces(self, atoms)

    @property
    def title(self) -> str:
        return Path(self.files[-1]).name

    @property
    def elements(self) -> tuple[str, ...]:
        return tuple(self.order)

    def static(self, atoms: Atoms) -> Result:
        # LAMMPS wants a right-handed, lower triangular cell.
        reduced = np.array(minkowski_reduce(atoms.cell.array)[0])
        box, rotation = Cell(reduced * np.sign(np.linalg.det(reduced))).standard_form()
        fractional = np.clip(box.scaled_positions(atoms.positions @ rotation.T) % 1, 1e-12, 1 - 1e-12)
        (xx, _, _), (xy, yy, _), (xz, yz, zz) = box.array.tolist()
        session = self._session()
        answer = session.ask(
            "delete_atoms group all",
            f"change_box all x final 0 {xx} y final 0 {yy} z final 0 {zz} "
            f"xy final {xy} xz final {xz} yz final {yz} units box",
            *(
                f"create_atoms {self.order.index(symbol) + 1} single {x} {y} {z} units box"
                for symbol, (x, y, z) in zip(atoms.symbols, (fractional @ box.array).tolist(), strict=True)
            ),
            "run 0 post no",
            "write_dump all custom forces fx fy fz modify sort id header no format float %.17g",
            answer=_QUANTITIES,
        )
        energy, *pressure = map(float, answer)
        forces = np.array((session.folder / "forces").read_text().split(), float).reshape(-1, 3)
        if len(forces) != len(atoms):
            raise CalculationError("crash", f"LAMMPS kept {len(forces)} of {len(atoms)} atoms")
        stress = rotation.T @ voigt_6_to_full_3x3_stress(pressure) @ rotation / -_BAR_PER_EV_A3
        return Result(
            atoms.copy(), energy, forces @ rotation, full_3x3_to_voigt_6_stress(stress), session.program
        )
