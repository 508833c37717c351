"""Reading structures and their labels from extended XYZ, CIF, POSCAR, vasprun.xml and pw.x output."""

import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import ase.io
import ase.io.extxyz
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io.formats import get_compression, open_with_compression

from hullward.crystals.checks import MAX_ATOMS, PARTIAL, check_structure
from hullward.engines.vasp.files import read_vasprun
from hullward.errors import InputError
from hullward.io.keys import Keys, attach_labels
from hullward.progress import log

MAX_BYTES = 2 * 10**9
_MAX_STRUCTURE_BYTES = 50 * 10**6  # for the formats that are parsed whole
_MAX_LINE = 10**6

# What pw.x prints of the settings that change its energies.
_PW_SETTINGS = {
    "ecutwfc": r"kinetic-energy cutoff\s*=\s*(\S+)",
    "ecutrho": r"charge density cutoff\s*=\s*(\S+)",
    "functional": r"Exchange-correlation\s*=.*\s*\(([\d\s]+)\)",
    "smearing": r"number of k points=\s*\d+ +(\S.*)",
    "dispersion": r"(DFT-D\d|Tkatchenko-Scheffler|XDM|MBD)",
    "hubbard": r"(Hubbard (?:projectors|parameters).*)",
}
_PW_PSEUDOPOTENTIAL = r"PseudoPot\. #\s*\d+ for (\w+)\s+read from file:.*?MD5 check sum: (\w+)"


@dataclass(frozen=True)
class Reading:
    """How to read files. Without `labels`, only geometries are read.

    Of a DFT run, only the last step is read unless `all_steps` is set.
    """

    labels: bool = True
    format: str | None = None
    keys: Keys = field(default_factory=Keys)
    all_steps: bool = False


def read_structures(paths: Iterable[Path], reading: Reading = Reading()) -> list[Atoms]:
    """The checked structures of all files, each with a calculator if it has labels.

    `info["source"]` says where one came from. `info["program"]`, `info["settings"]` and
    `info["pseudopotentials"]` are there if a DFT code's output states them.
    """
    return list(stream_structures(paths, reading))


def stream_structures(paths: Iterable[Path], reading: Reading = Reading()) -> Iterator[Atoms]:
    """As `read_structures`, one at a time. A fault is raised when the stream comes to it."""
    for path in map(Path, paths):
        bare, labelled, fixed = None, False, False
        for atoms in _frames(path, reading):
            if not reading.labels:
                atoms.calc = None
            labelled, fixed = labelled or bool(atoms.calc), fixed or bool(atoms.constraints)
            bare = bare or (None if atoms.calc else atoms.info["source"])
            if bare and labelled:
                raise InputError(f"{bare} has no energy, though other frames of the file have one")
            yield atoms
        if fixed and not reading.labels:
            log.warning("%s fixes some atoms. A relaxation moves them all the same", path)


def default_name(path: Path) -> str:
    """What the labels of a file are called, unless their user names them."""
    return Path(path.name.removesuffix(".gz")).stem


def _frames(path: Path, reading: Reading) -> Iterator[Atoms]:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**9} GB. Split it")
    kind, atoms = reading.format or "a structure file", None
    try:
        kind = reading.format or _format_of(path)
        for atoms in _extxyz(path, reading) if kind == "extxyz" else _parsed_whole(path, kind, reading):
            yield atoms
    except InputError:
        raise
    except Exception as error:  # the parsers raise all kinds for a malformed file
        raise InputError(f"{path} cannot be read as {kind}: {_words(error)}") from None
    if atoms is None:
        raise InputError(f"{path} holds no structure" + (" with a converged energy" * (kind in _RUNS)))


def _parsed_whole(path: Path, kind: str, reading: Reading) -> list[Atoms]:
    with warnings.catch_warnings(action="ignore"):
        frames = list(_WHOLE[kind](path, reading))
    if kind in _RUNS and not reading.all_steps:
        frames = frames[-1:]
    for number, atoms in enumerate(frames, 1):
        atoms.info["source"] = f"{path}, structure {number}" if frames[1:] else str(path)
        check_structure(atoms, atoms.info["source"])
    return frames


def _words(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or "it ends too early"


def _open(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_with_compression(str(path), "rb"), "utf-8-sig", errors="replace")


def _whole(path: Path, limit: int = _MAX_STRUCTURE_BYTES) -> str:
    with _open(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 10**6:,} MB for its format")
    return text


def _format_of(path: Path) -> str:
    name = get_compression(path.name)[0].lower()
    by_suffix = {".xyz": "extxyz", ".extxyz": "extxyz", ".cif": "cif", ".xml": "vasprun", ".vasp": "poscar"}
    if kind := by_suffix.get(Path(name).suffix):
        return kind
    if "poscar" in name or "contcar" in name:
        return "poscar"
    with _open(path) as file:
        if "Program PWSCF" in file.read(10**5):
            return "pw"
    raise InputError(f"the format of {path} is not known. Name it with --format: extxyz, {', '.join(_WHOLE)}")


def _extxyz(path: Path, reading: Reading) -> Iterator[Atoms]:
    """Frame by frame, because ASE takes an empty line between frames for the end of the file."""
    weights: set[str] = set()
    with _open(path) as file:
        lines = enumerate(iter(lambda: file.readline(_MAX_LINE), ""), 1)
        starts = ((number, line.strip()) for number, line in lines if line.strip() and line[0] != "#")
        for frame, (number, count) in enumerate(starts, 1):
            where = f"{path}, frame {frame} (line {number})"
            if not count.isdecimal() or len(count) > 9 or int(count) > MAX_ATOMS:
                raise InputError(
                    f"{where}: expected a number of atoms up to {MAX_ATOMS:,}, not {count[:40]!r}"
                )
            comment, *body = [line for _, line in itertools.islice(lines, int(count) + 1)] or [""]
            try:
                atoms = next(
                    ase.io.extxyz.read_xyz(io.StringIO("".join([count, "\n", _usual_case(comment), *body])))
                )
                check_structure(atoms, where)
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"{where} is not extended XYZ: {_words(error)}") from None
            if reading.labels:
                attach_labels(atoms, reading.keys, where)
                weights.update(key for key in atoms.info if "weight" in key.lower())
            atoms.info = {key: atoms.info[key] for key in ("method", "config_type") if key in atoms.info}
            atoms.info["source"] = where
            yield atoms
    if weights:
        log.warning("%s has %s, which is not kept: its frames count alike", path, ", ".join(sorted(weights)))


def _usual_case(comment: str) -> str:
    """The keys that give a frame its form, as ASE spells them. GPUMD and others write them in any case."""
    for key in ("Lattice", "Properties", "pbc"):
        if not re.search(rf"\b{key}\s*=", comment):
            comment = re.sub(rf"(?i)\b{key}\s*=", f"{key}=", comment)
    return re.sub(r"(?i)\b(species(?=:S:)|pos(?=:R:))", lambda column: column[0].lower(), comment)


def _poscar(path: Path, reading: Reading) -> Iterator[Atoms]:
    lines = _whole(path).split("\n")
    if len(lines) < 9:
        raise EOFError
    # ASE would guess the elements from the comment.
    if lines[5].lstrip()[:1].isdigit():
        raise InputError(f"{path} names no elements on line 6. They belong there, above the counts")
    lines[5] = " ".join(map(str.capitalize, lines[5].split()))
    size = sum(map(int, itertools.takewhile(str.isdecimal, lines[6].split())))
    if size > MAX_ATOMS:
        raise InputError(f"{path} has {size:,} atoms, and the limit is {MAX_ATOMS:,}")
    # ASE would take a lone number for all three coordinates.
    first = 9 if lines[7].lstrip()[:1] in ("S", "s") else 8
    for number, line in enumerate(lines[first : first + size], first + 1):
        if len(line.split()) < 3:
            raise InputError(f"{path}, line {number}: expected three coordinates, not {line[:40]!r}")
    yield ase.io.read(io.StringIO("\n".join(lines)), format="vasp")  # type: ignore[misc]


def _cif(path: Path, reading: Reading) -> Iterator[Atoms]:
    from hullward.crystals.cif import cif_structures

    for structure in cif_structures(_whole(path)):
        if not structure.is_ordered:
            site = next(site for site in structure if not site.is_ordered)
            raise InputError(f"{path}, site {site.species_string}: {PARTIAL}")
        symbols = [site.specie.symbol for site in structure]
        yield Atoms(symbols, cell=structure.lattice.matrix, scaled_positions=structure.frac_coords, pbc=True)


def _vasprun(path: Path, reading: Reading) -> Iterator[Atoms]:
    run = read_vasprun(path)
    _report_unconverged(path, run.steps.count(None), run.steps[-1:] == [None], reading)
    for step in filter(None, run.steps):
        atoms = step.labelled()
        if step.properties.get("no_stress"):
            del atoms.calc.results["stress"]
        atoms.info = {
            "program": step.program,
            "settings": run.settings,
            "pseudopotentials": run.pseudopotentials,
        }
        yield atoms


def _pw(path: Path, reading: Reading) -> Iterator[Atoms]:
    text = _whole(path, MAX_BYTES)
    stalled = "convergence NOT achieved"
    _report_unconverged(path, text.count(stalled), text.rfind(stalled) > text.rfind("\n!"), reading)
    if "JOB DONE" not in text and not reading.all_steps:
        raise InputError(f"{path} is of a run that did not finish. --all-steps takes the steps that it made")
    found = {name: re.search(pattern, text) for name, pattern in _PW_SETTINGS.items()}
    version = re.search(r"Program PWSCF v\.(\S+)", text)
    info = {
        "program": f"Quantum ESPRESSO {version[1] if version else ''}".strip(),
        "settings": {name: " ".join(match[1].split()) for name, match in found.items() if match},
        "pseudopotentials": dict(re.findall(_PW_PSEUDOPOTENTIAL, text, re.DOTALL)),
    }
    for step in ase.io.read(io.StringIO(text), ":", "espresso-out"):
        results = {
            key: value
            for key in ("energy", "forces", "stress")
            if (value := step.calc.results.get(key)) is not None
        }
        if "energy" in results:
            atoms = Atoms(step.numbers, step.positions, cell=step.cell, pbc=True, info=dict(info))
            atoms.calc = SinglePointCalculator(atoms, **results)
            yield atoms


def _report_unconverged(path: Path, count: int, last: bool, reading: Reading) -> None:
    if last and not reading.all_steps:
        raise InputError(f"{path}: the last step did not reach self-consistency, so its energy is no label")
    if count and reading.all_steps:
        log.warning("%s: left out %d steps that did not reach self-consistency", path, count)


_RUNS = ("vasprun", "pw")
_WHOLE: dict[str, Callable[[Path, Reading], Iterator[Atoms]]] = {
    "cif": _cif,
    "poscar": _poscar,
    "vasprun": _vasprun,
    "pw": _pw,
}
