"""A folder of UPF pseudopotentials, and the cutoffs that SSSP needs."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from hullward.errors import InputError, ProgramError

# Wavefunction cutoffs (Ry) of SSSP 1.1 efficiency: Prandini et al., npj Comput. Mater. 4, 72 (2018).
_SSSP_CUTOFFS = {
    symbol: cutoff
    for cutoff, symbols in {
        30: "Al Ba Br Ca Cs Mg P Rb Re Se Si Sr Tc Te W Zr",
        35: "As B I Mo Pt Rh Ru S Ti V Y",
        40: "Be Ce Cl Cr Dy Er Eu Gd Ge Ho La Li Na Nb Nd Os Pb Pm Pr Sb Sc Sm Tb Tm Yb Zn",
        45: "Au Bi C Co F Kr Lu Ni Pd Ta",
        50: "Ag He Hf Hg In Ne O Tl",
        55: "Cu Ir",
        60: "Ar Cd H K N Sn Xe",
        65: "Mn",
        70: "Ga",
        75: "Po",
        90: "Fe",
        120: "Rn",
    }.items()
    for symbol in symbols.split()
}
# Its density cutoff is 8 times as high, but for these.
_SSSP_DUALS = {"Fe": 12, "Mn": 12} | dict.fromkeys(
    ["Ag", "Ar", "Au", "He", "Hf", "Hg", "Kr", "Mo", "Ne", "Pd", "Rb", "Rh", "Ru", "Sc", "Tc", "Xe"], 4
)
# The digest of that library's files.
SSSP_EFFICIENCY = "c368790734c4e0d8"

_ELEMENT = re.compile(r'element\s*=\s*"\s*([A-Za-z]+)|^\s*([A-Za-z]+)\s+Element\s*$', re.MULTILINE)
_FUNCTIONAL = re.compile(r'functional\s*=\s*"([^"]*)|^(.*)Exchange-Correlation functional', re.MULTILINE)
_PBE = re.compile(r"(PBE|SLA PW (PBX PBC|PBE PBE)( PBE)?)")
_VALENCE = re.compile(r'z_valence\s*=\s*"\s*([^"\s]+)|^\s*(\S+)\s+Z valence', re.MULTILINE)


@dataclass(frozen=True)
class Pseudopotential:
    file: Path
    valence: float


@dataclass(frozen=True)
class Library:
    """One pseudopotential per element. `digest` is a hash of their content, whatever their names."""

    folder: Path
    digest: str
    members: dict[str, Pseudopotential]

    def require(self, elements: Iterable[str]) -> None:
        if missing := sorted(set(elements) - set(self.members)):
            raise ProgramError(
                f"{self.folder} has no pseudopotential for {', '.join(missing)}: "
                "set pseudo_dir to a folder with one UPF file for each element"
            )


def read_library(folder: Path) -> Library:
    """The UPF files (version 1 or 2) now in a folder, by the element that each file's header names."""
    if not folder.is_dir():
        raise ProgramError(f"the setting pseudo_dir names {folder}, which is not a folder")
    try:
        states = [(file, file.stat()) for file in sorted(folder.glob("[!.]*.[uU][pP][fF]"))]
        # No edit leaves a file's change time as it was.
        return _read(folder, tuple((file, (s.st_ino, s.st_size, s.st_ctime_ns)) for file, s in states))
    except OSError as error:
        raise ProgramError(f"cannot read the pseudopotential {error.filename}: {error.strerror}") from None


@lru_cache(maxsize=4)
def _read(folder: Path, states: tuple[tuple[Path, object], ...]) -> Library:
    members: dict[str, Pseudopotential] = {}
    digests = []
    for file, _ in states:
        content = file.read_bytes()
        start = content.find(b"<PP_HEADER")
        header = content[start : start + 4000].decode("latin-1")
        element, valence = _ELEMENT.search(header), _VALENCE.search(header)
        if not element or not valence:
            raise ProgramError(f"{file} is not a UPF pseudopotential: its header names no element or valence")
        symbol = (element[1] or element[2]).capitalize()
        named = _FUNCTIONAL.search(header)
        functional = " ".join(re.findall(r"\w+", named[1] or named[2] or "")).upper() if named else ""
        if not _PBE.fullmatch(functional):
            raise ProgramError(f"{file} was made for the functional {functional!r}, and the method is PBE")
        if symbol in members:
            raise ProgramError(
                f"{folder} has two pseudopotentials for {symbol} ({members[symbol].file.name} and "
                f"{file.name}): keep one"
            )
        members[symbol] = Pseudopotential(file, float(valence[1] or valence[2]))
        digests.append(hashlib.sha256(content).digest())
    return Library(folder, hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16], members)


def sssp_cutoffs(library: Library, elements: Iterable[str]) -> tuple[float, float]:
    """The highest wavefunction and density cutoffs (Ry) that SSSP recommends among the elements."""
    if library.digest != SSSP_EFFICIENCY:
        raise InputError(
            f"no cutoffs are known for the pseudopotentials in {library.folder}: set the options "
            "ecutwfc and ecutrho, in Ry"
        )
    pairs = [
        (_SSSP_CUTOFFS[symbol], _SSSP_CUTOFFS[symbol] * _SSSP_DUALS.get(symbol, 8)) for symbol in elements
    ]
    return max((pair[0] for pair in pairs), default=0), max((pair[1] for pair in pairs), default=0)
