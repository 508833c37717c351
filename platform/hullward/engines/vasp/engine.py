"""VASP, with the input sets of atomate2's makers, under custodian."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from ase import Atoms

from hullward.engines import processes
from hullward.engines.base import Engine
from hullward.engines.results import CalculationError, Result
from hullward.engines.spins import starting_moments, stated_moments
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
# A repair that changes one of these changes the energy.
_PHYSICAL_TAGS = (
    *("ENCUT", "GGA", "METAGGA", "LHFCALC", "IVDW", "LASPH", "PREC", "ISMEAR", "SIGMA", "KSPACING"),
    *("LSORBIT", "LREAL", "EDIFF"),
)
_SOLVER_TAGS = {"ALGO", "NELM", "NELMIN", "AMIX", "BMIX", "AMIN", "IMIX", "NCORE", "NPAR", "KPAR", "NSIM"}
# The Materials Project's POTCARs, where those of atomate2's input set differ. Eu_2, Gd_3 and Yb_3 freeze
# other f electrons, which changes formation energies most. The PBE.54 release has no W_pv.
_MP_POTCARS = {
    "Be": "Be_sv", "Bi": "Bi", "Cu": "Cu_pv", "Eu": "Eu", "Fe": "Fe_pv", "Gd": "Gd", "Mg": "Mg_pv",
    "Mo": "Mo_pv", "Nb": "Nb_pv", "Ni": "Ni_pv", "Os": "Os_pv", "Re": "Re_pv", "Ti": "Ti_pv", "V": "V_pv",
    "Yb": "Yb_2",
}  # fmt: skip
_NO_POTCAR = (OSError, ValueError, KeyError, RuntimeError)  # what pymatgen raises for one that it lacks
_PHONON_EDIFF = 1e-8  # eV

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


def _tags(incar: Any) -> dict[str, Any]:
    """The user's INCAR tags, in capitals."""
    try:
        json.dumps(incar, allow_nan=False)
        tags = {tag.upper(): value for tag, value in incar.items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"""incar must be a JSON object like {{"ENCUT": 600}}, not {incar!r}""") from None
    if moving := tags.keys() & {"NSW", "IBRION", "ISIF", "PSTRESS"}:
        raise InputError(f"{', '.join(sorted(moving))} cannot be set: the task chooses the relaxation")
    for tag in sorted(tags.keys() & {"ENCUT", "KSPACING", "SIGMA", "EDIFF"}):
        if type(tags[tag]) not in (int, float) or not 0 < tags[tag] < 1e5:
            raise InputError(f"the INCAR tag {tag} must be a positive number, not {tags[tag]!r}")
    return tags


def _gets_hubbard_term(elements: set[str]) -> bool:
    from hullward.thermo.scales import MP_2019, PBE, conversion

    return not conversion(PBE, MP_2019).reaches(elements)


@dataclass(frozen=True, kw_only=True)
class Vasp(Engine):
    """`incar` changes tags of the preset. `potcars` is `atomate2`, or `mp` for the Materials Project's.

    The others follow from the elements. `hubbard` says that the `mp` preset applies +U to them.
    `unofficial` has a digest of each of their POTCARs that is not as VASP released it.
    """

    name: ClassVar[str] = "vasp"
    is_dft: ClassVar[bool] = True
    extra_presets: ClassVar[tuple[str, ...]] = ("mp",)

    preset: str
    incar: dict[str, Any] = field(default_factory=dict)
    potcars: str = "atomate2"
    hubbard: bool = False
    unofficial: dict[str, str] | None = None
    max_steps: int = 100

    @classmethod
    def for_elements(cls, elements: Iterable[str], preset: str, **options: Any) -> "Vasp":
        if fixed := options.keys() & {"preset", "hubbard", "unofficial"}:
            raise InputError(f"the vasp option {min(fixed)} follows from the preset and the elements")
        symbols = set(elements)
        # `screening` serves to place crystals on the Materials Project's hull.
        potcars = options.pop("potcars", "mp" if preset in ("screening", "mp") else "atomate2")
        if potcars not in ("mp", "atomate2") or (preset == "mp" and potcars != "mp"):
            raise InputError(f"potcars is mp or, outside the preset mp, atomate2; not {potcars!r}")
        settings = {
            "preset": preset,
            "incar": _tags(options.pop("incar", {})),
            # Where the two choices agree, they are one method.
            "potcars": potcars if preset != "mp" and symbols & _MP_POTCARS.keys() else "atomate2",
            "hubbard": preset == "mp" and _gets_hubbard_term(symbols),
        }
        engine = cls._from_preset(preset, settings, options)
        return replace(engine, unofficial=engine._unofficial(symbols))

    @property
    def scale(self) -> str | None:
        """With a U or a functional of the user's own, no conversion of ours applies."""
        from hullward.thermo.scales import MP_UNCORRECTED, PBE

        if self.unofficial or any(map(_BEYOND_PBE.fullmatch, self.incar)):
            return None
        return PBE if not self.hubbard else None if self.incar.keys() - _SOLVER_TAGS else MP_UNCORRECTED

    @property
    def off_scale(self) -> frozenset[str]:
        """The elements whose POTCAR is not the Materials Project's."""
        if self.preset == "mp":
            return frozenset()
        return frozenset({"W"} if self.potcars == "mp" else {"W", *_MP_POTCARS})

    @property
    def cores(self) -> int | None:
        # A command with words of its own, like `sh run.sh`, may take the whole machine.
        text = load_settings().vasp_command or ""
        ranks = processes.ranks(text)
        return None if ranks == 1 and len(text.split()) > 1 else ranks

    def for_phonons(self) -> Self:
        usual = (PRESETS[self.preset] | self.incar).get("EDIFF")
        tight = {} if usual and usual <= _PHONON_EDIFF else {"EDIFF": _PHONON_EDIFF}
        return replace(super().for_phonons(), incar=self.incar | tight)

    def physics(self) -> dict[str, Any]:
        tags = {
            tag: value
            for tag, value in (PRESETS[self.preset] | self.incar).items()
            if tag not in _SOLVER_TAGS
        }
        functional, names = self._potcar_names()
        choice = hashlib.sha256(repr((functional, sorted(names.items()))).encode()).hexdigest()[:8]
        return {
            "input_set": "MPStaticSet" if self.preset == "mp" else "StaticSetGenerator",
            "incar": tags,
            "hubbard": self.hubbard,
            "potcars": f"{functional}-{choice}",
        } | ({"unofficial": self.unofficial} if self.unofficial else {})

    def _potcar_names(self) -> tuple[str, dict[str, str]]:
        """The release of POTCARs, and the name of each element's."""
        generator = self.maker().input_set_generator
        names = generator.config_dict["POTCAR"] | generator.user_potcar_settings
        return generator.config_dict["POTCAR_FUNCTIONAL"], names

    def _unofficial(self, elements: Iterable[str]) -> dict[str, str]:
        """Released POTCARs are known by name, and others by content. `check` names a missing one."""
        from pymatgen.io.vasp.inputs import PotcarSingle

        functional, names = self._potcar_names()
        digests = {}
        for symbol in sorted(elements):
            with contextlib.suppress(*_NO_POTCAR), warnings.catch_warnings(action="ignore"):
                potcar = PotcarSingle.from_symbol_and_functional(names[symbol], functional)
                if not potcar.is_valid:
                    digests[symbol] = hashlib.sha256(potcar.data.encode()).hexdigest()[:16]
        return digests

    def _require_method(self, elements: set[str]) -> None:
        """Raise an error if these elements would now be computed otherwise than the method says."""
        if self.preset == "mp" and not self.hubbard and _gets_hubbard_term(elements):
            raise InputError(f"this engine was made for other elements than {', '.join(sorted(elements))}")
        if self.unofficial is not None:
            now = self._unofficial(elements)
            if changed := sorted(s for s in elements if now.get(s) != self.unofficial.get(s)):
                raise ProgramError(
                    f"the POTCAR of {changed[0]} is not the one that this work was set up with"
                )

    def maker(self, atoms: Atoms | None = None) -> Any:
        """atomate2's maker of one static calculation with this method."""
        from atomate2.vasp.jobs.core import StaticMaker
        from atomate2.vasp.jobs.mp import MPGGAStaticMaker

        tags = PRESETS[self.preset] | _SMALL_OUTPUT | {"ISIF": 2}
        if self.preset != "mp" and atoms is not None and not starting_moments(atoms).any():
            tags |= {"ISPIN": 1, "MAGMOM": None}
        maker = MPGGAStaticMaker() if self.preset == "mp" else StaticMaker()
        with warnings.catch_warnings(action="ignore"):
            maker.input_set_generator = replace(
                maker.input_set_generator,
                user_incar_settings=tags | self.incar,
                user_potcar_settings=dict(_MP_POTCARS) if self.potcars == "mp" else {},
                # The order is set before, so that forces can be put back in the caller's.
                sort_structure=False,
            )
        return maker

    def write_inputs(self, atoms: Atoms, folder: Path, potcar_spec: bool = False) -> np.ndarray:
        """Write the input files, and return the order of the atoms in them."""
        from atomate2.vasp.files import write_vasp_input_set
        from pymatgen.core import Structure

        order = atoms.numbers.argsort(kind="stable")
        # The Materials Project's input set has starting moments of its own.
        moments = stated_moments(atoms) if self.preset == "mp" else starting_moments(atoms)
        # VASP refuses a left-handed cell; its inverse spans the same lattice.
        structure = Structure(
            atoms.cell.array * atoms.cell.handedness,
            atoms.numbers[order].tolist(),
            atoms.positions[order],
            coords_are_cartesian=True,
            site_properties=None if moments is None else {"magmom": moments[order].tolist()},
        )
        with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
            generator = self.maker(atoms).input_set_generator
            write_vasp_input_set(structure, generator, apply_incar_updates=False, potcar_spec=potcar_spec)
        return order

    def check(self, elements: Iterable[str]) -> None:
        command()
        for symbol in sorted(symbols := set(elements)):
            with processes.scratch_folder() as folder:
                try:
                    self.write_inputs(Atoms(symbol, cell=[3, 3, 3], pbc=True), folder)
                except _NO_POTCAR as error:
                    raise ProgramError(
                        f"there is no POTCAR for {symbol}: {error}. Set pymatgen's PMG_VASP_PSP_DIR"
                    ) from None
        self._require_method(symbols)

    def static_cost(self, atoms: Atoms) -> float:
        points = 250 / (PRESETS[self.preset].get("KSPACING", 0.25) ** 3 * atoms.get_volume()) / 2
        return 5 + 0.05 * max(1, points) * len(atoms) ** 2

    def static(self, atoms: Atoms) -> Result:
        from hullward.io.formats.vasprun import read_vasprun

        self._require_method(atoms.symbols.species())
        with processes.scratch_folder() as folder:
            order = self.write_inputs(atoms, folder)
            _run_custodian(folder)
            run = read_vasprun(folder / "vasprun.xml")
        if not (run.finished and run.steps):
            raise CalculationError("crash", "VASP's output ends before its result")
        if run.objection:
            raise CalculationError("crash", f"VASP's result is no label: {run.objection}")
        if (last := run.steps[-1]) is None:
            raise CalculationError("unconverged", "VASP ran out of electronic steps")
        if not np.array_equal(last.numbers, atoms.numbers[order]) or not np.allclose(
            last.cell.array, atoms.cell.array * atoms.cell.handedness, atol=1e-5
        ):
            raise CalculationError("crash", "VASP's output is of another structure than its input")
        energy, forces, stress = (last.calc.results[key] for key in ("energy", "forces", "stress"))
        return Result(atoms.copy(), energy, forces[order.argsort()], stress, last.info["program"])


def _run_custodian(folder: Path) -> None:
    """Run VASP with custodian's repairs. A repair that changed the physics makes the run a failure."""
    from atomate2.vasp.run import run_vasp
    from custodian.custodian import CustodianError
    from custodian.vasp import handlers
    from pymatgen.io.vasp import Incar

    def physics() -> dict[str, Any]:
        incar, kpoints = Incar.from_file(folder / "INCAR"), folder / "KPOINTS"
        grid = kpoints.read_text().split("\n", 1)[1] if kpoints.exists() else None
        return {tag: incar.get(tag) for tag in _PHYSICAL_TAGS} | {"KPOINTS": grid}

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
            status = re.search(r"return code is (-?\d+)", error.message)
            ended = processes.cause_of(int(status[1])) if status else "crash"
            cause = "unconverged" if stalled and ended != "killed" else ended
            raise CalculationError(cause, f"custodian gave up: {error.message}") from None
    if changed := [tag for tag, value in physics().items() if value != asked[tag]]:
        raise CalculationError(
            "unconverged", f"VASP finished only with another {', '.join(changed)}, which changes energies"
        )
