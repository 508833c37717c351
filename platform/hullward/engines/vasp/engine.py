"""VASP, with the input sets of atomate2's makers, under custodian."""

import contextlib
import hashlib
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from ase import Atoms

from hullward.engines import processes
from hullward.engines.base import CalculationError, Engine, Result
from hullward.engines.spins import starting_moments
from hullward.engines.vasp.files import PHYSICAL_TAGS, read_vasprun
from hullward.errors import InputError, ProgramError
from hullward.settings import load_settings

# atomate2's own default is PBEsol with +U and tetrahedra; labels need plain PBE and smearing.
_LABELS = {"GGA": "PE", "LDAU": False, "ISMEAR": 0, "SIGMA": 0.05, "PREC": "Accurate", "LREAL": False}
PRESETS: dict[str, dict[str, Any]] = {
    "coarse": _LABELS | {"ENCUT": 400, "KSPACING": 0.5, "EDIFF": 1e-5, "SIGMA": 0.2},
    "screening": _LABELS | {"ENCUT": 520, "KSPACING": 0.25, "EDIFF": 1e-5},
    "accurate": _LABELS | {"ENCUT": 550, "KSPACING": 0.1, "EDIFF": 1e-8},
    "mp": {},
}
_SMALL_OUTPUT = {
    "LCHARG": False,
    "LWAVE": False,
    "LAECHG": False,
    "LVHAR": False,
    "LVTOT": False,
    "LELF": False,
}
# Tags that change the functional, or add a charge, a field or a solvent.
_BEYOND_PBE = re.compile(
    r"GGA|METAGGA|XC(_C)?|LIBXC\w*|A(LDA|GGA|MGGA)[XC]|LHFCALC|IVDW|LVDW|LUSE_VDW|LDAU[JLU]?|LSORBIT"
    r"|NELECT|EFIELD(_PEAD)?|LSOL"
)
_SOLVER_TAGS = {"ALGO", "NELM", "NELMIN", "AMIX", "BMIX", "AMIN", "IMIX", "NCORE", "NPAR", "KPAR", "NSIM"}

# Custodian starts VASP in a session of its own, beyond the reach of `processes.guarded`. This guard
# goes in there with it, and reads a named pipe that the caller holds open.
_GUARD = '(trap \'\' TERM; read _ < "$0"; kill -TERM 0; sleep 1; kill -KILL 0) & exec "$@"'


def command() -> list[str]:
    if not (text := load_settings().vasp_command):
        raise ProgramError('VASP is not set up: give the setting vasp_command, such as "vasp_std"')
    return processes.launcher() + processes.user_command("vasp_command", text)


@contextlib.contextmanager
def _guarded_command(folder: Path) -> Iterator[str]:
    pipe = folder / "alive"
    os.mkfifo(pipe)
    with pipe.open("r+b", buffering=0):
        yield shlex.join(["/bin/sh", "-c", _GUARD, str(pipe), *command()])


@dataclass(frozen=True, kw_only=True)
class Vasp(Engine):
    """`incar` changes tags of the preset. `hubbard` says that the `mp` preset applies +U to its elements."""

    name: ClassVar[str] = "vasp"
    extra_presets: ClassVar[tuple[str, ...]] = ("mp",)

    preset: str
    incar: dict[str, Any] = field(default_factory=dict)
    hubbard: bool = False
    max_steps: int = 100

    @classmethod
    def for_elements(cls, elements: Iterable[str], preset: str, **options: Any) -> "Vasp":
        from hullward.thermo.scales import MP_2019, PBE, conversion

        incar = options.pop("incar", {})
        if not isinstance(incar, dict):
            raise InputError(f"""incar must be a JSON object like {{"ENCUT": 600}}, not {incar!r}""")
        tags = {tag.upper(): value for tag, value in incar.items()}
        if moving := tags.keys() & {"NSW", "IBRION", "ISIF", "PSTRESS"}:
            raise InputError(f"{', '.join(sorted(moving))} cannot be set: choose the relaxation with --task")
        hubbard = preset == "mp" and not conversion(PBE, MP_2019).reaches(set(elements))
        return cls._from_preset(preset, {"preset": preset, "incar": tags, "hubbard": hubbard}, options)

    @property
    def scale(self) -> str | None:
        """Plain PBE only: with +U or another functional, no conversion of ours applies."""
        return None if self.hubbard or any(map(_BEYOND_PBE.fullmatch, self.incar)) else "pbe"

    @property
    def cores(self) -> int | None:
        # A command with words of its own, like `srun vasp_std`, may take the whole machine.
        return (
            None if len(shlex.split(load_settings().vasp_command or "")) > 1 else processes.launcher_ranks()
        )

    def physics(self) -> dict[str, Any]:
        tags = {
            tag: value
            for tag, value in (PRESETS[self.preset] | self.incar).items()
            if tag not in _SOLVER_TAGS
        }
        potcars = self.maker().input_set_generator.config_dict
        choice = repr((potcars["POTCAR_FUNCTIONAL"], sorted(potcars["POTCAR"].items())))
        return {
            "input_set": "MPStaticSet" if self.preset == "mp" else "StaticSetGenerator",
            "incar": tags,
            "hubbard": self.hubbard,
            "potcars": f"{potcars['POTCAR_FUNCTIONAL']}-{hashlib.sha256(choice.encode()).hexdigest()[:8]}",
        }

    def maker(self, atoms: Atoms | None = None) -> Any:
        """atomate2's maker of one static calculation with this method."""
        from atomate2.vasp.jobs.core import StaticMaker
        from atomate2.vasp.jobs.mp import MPGGAStaticMaker

        tags = PRESETS[self.preset] | _SMALL_OUTPUT | {"ISIF": 2}
        if self.preset != "mp" and atoms is not None and not starting_moments(atoms).any():
            tags |= {"ISPIN": 1, "MAGMOM": None}
        maker = MPGGAStaticMaker() if self.preset == "mp" else StaticMaker()
        maker.input_set_generator.user_incar_settings = tags | self.incar
        # The order is set before, so that forces can be put back in the caller's.
        maker.input_set_generator.sort_structure = False
        return maker

    def write_inputs(self, atoms: Atoms, folder: Path, potcar_spec: bool = False) -> np.ndarray:
        """Write the input files, and return the order of the atoms in them."""
        from atomate2.vasp.files import write_vasp_input_set
        from pymatgen.core import Structure

        order = atoms.numbers.argsort(kind="stable")
        moments = atoms.get_initial_magnetic_moments() if self.preset == "mp" else starting_moments(atoms)
        # VASP refuses a left-handed cell; its inverse spans the same lattice.
        structure = Structure(
            atoms.cell.array * atoms.cell.handedness,
            atoms.numbers[order].tolist(),
            atoms.positions[order],
            coords_are_cartesian=True,
            site_properties={"magmom": moments[order].tolist()} if moments.any() else None,
        )
        with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
            generator = self.maker(atoms).input_set_generator
            write_vasp_input_set(structure, generator, apply_incar_updates=False, potcar_spec=potcar_spec)
        return order

    def check(self, elements: Iterable[str]) -> None:
        command()
        for symbol in elements:
            with processes.scratch_folder() as folder:
                try:
                    self.write_inputs(Atoms(symbol, cell=[3, 3, 3], pbc=True), folder)
                except (OSError, ValueError, KeyError, RuntimeError) as error:
                    raise ProgramError(
                        f"there is no POTCAR for {symbol}: {error}. Set pymatgen's PMG_VASP_PSP_DIR"
                    ) from None

    def static_cost(self, atoms: Atoms) -> float:
        points = 250 / (PRESETS[self.preset].get("KSPACING", 0.25) ** 3 * atoms.get_volume()) / 2
        return 5 + 0.05 * max(1, points) * len(atoms) ** 2

    def static(self, atoms: Atoms) -> Result:
        with processes.scratch_folder() as folder:
            order = self.write_inputs(atoms, folder)
            _run_custodian(folder)
            result = read_vasprun(folder / "vasprun.xml").steps[-1]
        if result is None:
            raise CalculationError("unconverged", "VASP ran out of electronic steps")
        if not np.array_equal(result.atoms.numbers, atoms.numbers[order]) or not np.allclose(
            result.atoms.cell.array, atoms.cell.array * atoms.cell.handedness, atol=1e-5
        ):
            raise CalculationError("crash", "VASP's output is of another structure than its input")
        return replace(result, atoms=atoms.copy(), forces=result.forces[order.argsort()])


def _run_custodian(folder: Path) -> None:
    """Run VASP with custodian's repairs. A repair that changed the physics makes the run a failure."""
    from atomate2.vasp.run import run_vasp
    from custodian.custodian import CustodianError
    from custodian.vasp import handlers
    from pymatgen.io.vasp import Incar

    def physics() -> dict[str, Any]:
        incar, kpoints = Incar.from_file(folder / "INCAR"), folder / "KPOINTS"
        grid = kpoints.read_text().split("\n", 1)[1] if kpoints.exists() else None
        return {tag: incar.get(tag) for tag in (*PHYSICAL_TAGS, "LREAL", "EDIFF")} | {"KPOINTS": grid}

    asked = physics()
    repairs = (
        handlers.VaspErrorHandler,
        handlers.UnconvergedErrorHandler,
        handlers.NonConvergingErrorHandler,
    )
    with (
        contextlib.chdir(folder),
        _guarded_command(folder) as guarded,
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            run_vasp(
                vasp_cmd=guarded,
                handlers=[handler() for handler in (*repairs, handlers.StdErrHandler)],
                scratch_dir=None,  # type: ignore[arg-type]
                vasp_job_kwargs={"auto_gamma": False, "backup": False},
                custodian_kwargs={"polling_time_step": 1, "monitor_freq": 300},
            )
        except CustodianError as error:
            stalled = (
                "onverg"
                in str(getattr(error, "handler", "")) + (folder / "custodian.json").read_text()[-4000:]
            )
            raise CalculationError(
                "unconverged" if stalled else "crash", f"custodian gave up: {error.message}"
            ) from None
    if changed := [tag for tag, value in physics().items() if value != asked[tag]]:
        raise CalculationError(
            "unconverged", f"VASP finished only with another {', '.join(changed)}, which changes energies"
        )
