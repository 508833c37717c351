"""What Quantum ESPRESSO's pw.x prints.

ASE's reader takes a hybrid functional's energy from before exact exchange is on, and stops at DFT+U and
at dipoles. Only its functions for geometries are used.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io.espresso import (
    get_atomic_positions,
    get_cell_parameters,
    label_to_symbol,
    parse_pwo_start,
    units,
)

from hullward.io.reading import MAX_BYTES, Reading, Run, labelled
from hullward.unpacking import read_text

# What pw.x prints of the settings that change its energies.
_SETTINGS = {
    "ecutwfc": r"kinetic-energy cutoff\s*=\s*(\S+)",
    "ecutrho": r"charge density cutoff\s*=\s*(\S+)",
    "functional": r"Exchange-correlation\s*=.*\s*\(([\d\s]+)\)",
    "smearing": r"number of k points=\s*\d+ +(\S.*)",
    "dispersion": r"(DFT-D\d|Tkatchenko-Scheffler|XDM|MBD)",
    "exx_fraction": r"(?s)\A.*EXX-fraction\s*=\s*(\S+)",  # the last: the functional's usual one comes first
    "screening": r"(?i)EXX Screening parameter changed:\s*(\S+)",
    "ecutfock": r"cutoff for Fock operator\s*=\s*(\S+)",
    "spin_orbit": r"calculation (with spin-orbit)",
    "isolated": r"(Martyna-Tuckerman|2D cutoff|Effective Screening Medium)",
    "field": r"E field amplitude \[Ha a.u.\]:\s*(?!0\.0+E)(\S+)",
}
_PSEUDOPOTENTIAL = r"PseudoPot\. #\s*\d+ for (\w+)\s+read from file:.*?MD5 check sum: (\w+)"
_ENERGY = re.compile(r"(?m)^(!!?) +total energy\s*=\s*(\S+) Ry")
_CARD = re.compile(r"(?m)^(?=ATOMIC_POSITIONS)")


def read(path: Path, reading: Reading) -> list[Atoms]:
    # A restart is often appended to the output of the run before it.
    runs = read_text(path, MAX_BYTES).split("Program PWSCF")[1:]
    steps = [step for run in runs if "positions (alat units)" in run for step in _steps(run)]
    finished = "JOB DONE" in "".join(runs[-1:])
    # A step that was cut after its energy lacks the forces or the stress that the one before it has.
    if not finished and len(last := [set(step.calc.results) for step in steps[-2:] if step]) == 2:
        steps = steps[:-1] if last[1] < last[0] else steps
    return Run(steps, finished).frames(path, reading)


def _steps(run: str) -> Iterator[Atoms | None]:
    """The output is cut at each card of positions, so that each part is of one geometry."""
    parts = _CARD.split(run)
    start = parse_pwo_start(parts[0].split("\n"))
    atoms, info = start["atoms"], _described(parts[0], start["symbols"])
    hybrid = "EXX-fraction" in parts[0] or "EXX: now go back" in run
    for before, part in zip([None, *parts], parts, strict=False):
        energy = ([None, *_ENERGY.finditer(part)])[-1]
        after = part[energy.end() :] if energy else part
        if "convergence NOT achieved" in after:
            yield None
        elif energy:
            if before is not None:
                atoms = _moved(start, before, part)
            if hybrid and energy[1] != "!!" and "EXX self-consistency reached" not in after:
                yield None
            elif (labels := _derivatives(after, len(atoms))) is not None:
                frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True, info=info)
                yield labelled(frame, float(energy[2]) * units["Ry"], **labels)


def _moved(start: dict[str, Any], before: str, part: str) -> Atoms:
    """The geometry in the card that opens `part`. A new cell is printed just before it."""
    cell, size = start["cell"], start["nat"]
    if (cell_at := before.rfind("CELL_PARAMETERS")) >= 0:
        cell, _ = get_cell_parameters(before[cell_at:].split("\n")[:4])
    card = get_atomic_positions(part.split("\n", size + 1)[:-1], size, cell=cell, alat=start["alat"])
    return Atoms(start["symbols"], [position for _, position, _ in card], cell=cell, pbc=True)


def _derivatives(text: str, size: int) -> dict[str, np.ndarray] | None:
    """The forces and the stress that follow an energy. None if the output was cut before their end."""
    found = {}
    if forces := text.partition("Forces acting on atoms")[2]:
        rows = re.findall(r"force =\s*(\S+)\s+(\S+)\s+(\S+) *\n", forces)[:size]
        if len(rows) < size:
            return None
        found["forces"] = np.array(rows, float) * units["Ry"] / units["Bohr"]
    if stress := text.partition("total   stress")[2]:
        if len(lines := stress.split("\n", 4)) < 5:
            return None
        tensor = np.array([line.split()[:3] for line in lines[1:4]], float)
        # pw.x counts compression as positive.
        found["stress"] = -tensor.ravel()[[0, 4, 8, 5, 2, 1]] * units["Ry"] / units["Bohr"] ** 3
    return found


def _described(head: str, symbols: list[str]) -> dict[str, Any]:
    """The `info` of a run's frames: its program, settings and pseudopotentials."""
    found = {name: re.search(pattern, head) for name, pattern in _SETTINGS.items()}
    settings: dict[str, Any] = {name: " ".join(match[1].split()) for name, match in found.items() if match}
    if charge := _charge(head):
        settings["charge"] = charge
    checksums = dict(re.findall(_PSEUDOPOTENTIAL, head, re.DOTALL))
    treated = {symbol: checksums.get(symbol, "unstated") for symbol in symbols}
    hubbard = _hubbard(head)
    projectors = re.search(r"Hubbard projectors:\s*(\S+)", head)
    for symbol, values in hubbard.items():
        treated[symbol] += f" {' '.join(sorted(values))} {projectors[1] if projectors else 'atomic'}"
    if projectors and not hubbard:
        settings["hubbard"] = projectors[0]
    if between_sites := sorted(set(re.findall(r"\bV(?:\(.*\))?\s*=\s*(-?\d+\.\d+)", head))):
        settings["hubbard_v"] = between_sites
    version = re.match(r"\s*v\.(\S+)", head)
    program = f"Quantum ESPRESSO {version[1] if version else ''}".strip()
    return {"program": program, "settings": settings, "pseudopotentials": treated}


def _hubbard(head: str) -> dict[str, set[str]]:
    """The Hubbard parameters of each element that has any, as `U=4`."""
    # From version 7.1 a line reads `U(Fe1-3d) = 4.0`. Before, there was a table.
    stated = re.findall(r"(?m)^\s*(U|J0|J|B|E2|E3|alpha|beta)\(\s*(\w+)[^)]*\)\s*=([-\d. ]+)", head)
    stated = [row for row in stated if not row[1].isdecimal()]
    if table := re.search(r"atomic species +L +(U .*)\n((?: +\w+ +\d .*\n)+)", head):
        for label, _, *values in map(str.split, table[2].splitlines()):
            stated += [(name, label, value) for name, value in zip(table[1].split(), values, strict=False)]
    found: dict[str, set[str]] = {}
    for name, label, value in stated:
        if any(numbers := [float(number) for number in value.split()]):
            found.setdefault(label_to_symbol(label), set()).add(
                f"{name}={','.join(f'{n:g}' for n in numbers)}"
            )
    return found


def _charge(head: str) -> float:
    """The cell's, in e: the valence of its atoms, less its electrons."""
    electrons = re.search(r"number of electrons\s*=\s*(\S+)", head)
    table = re.search(r"atomic species +valence.*\n((?: +\S+ +[\d.]+ .*\n)+)", head)
    if not electrons or not table:
        return 0
    sites = Counter(re.findall(r"(\S+)\s+tau\(", head.split("positions (alat units)")[1].split("\n\n")[0]))
    valence = sum(sites[label] * float(value) for label, value, *_ in map(str.split, table[1].splitlines()))
    return round(valence - float(electrons[1]), 2)
