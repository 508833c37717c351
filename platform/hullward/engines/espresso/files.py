"""The input that pw.x reads and the XML that it writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress
from ase.units import Bohr, Hartree

from hullward.engines.espresso.kpoints import Grid
from hullward.engines.espresso.pseudopotentials import Library
from hullward.engines.results import CalculationError, Result

Namelists = dict[str, dict[str, Any]]
MAX_SPECIES = 10  # a limit that is compiled into pw.x


def write_namelists(namelists: Namelists) -> str:
    def fortran(value: Any) -> str:
        if isinstance(value, bool):
            return f".{value}.".lower()
        return f"'{value}'" if isinstance(value, str) else str(value)

    return "".join(
        f"&{name}\n" + "".join(f"  {key} = {fortran(value)}\n" for key, value in values.items()) + "/\n"
        for name, values in namelists.items()
    )


def _few_moments(numbers: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The moments, with the nearest of each element and sign averaged until pw.x has a species for each.

    They only start the calculation, so the magnetic order that they describe is what must be kept.
    """
    moments = moments.round(3)
    while len(kinds := np.unique(np.column_stack([numbers, moments]), axis=0)) > MAX_SPECIES:
        lower, upper = kinds[:-1], kinds[1:]
        alike = (lower[:, 0] == upper[:, 0]) & (lower[:, 1] * upper[:, 1] >= 0)
        if not alike.any():
            raise CalculationError(
                "crash", f"pw.x takes at most {MAX_SPECIES} elements, and each with both spins counts twice"
            )
        nearest = np.where(alike, upper[:, 1] - lower[:, 1], np.inf).argmin()
        merged = (numbers == lower[nearest, 0]) & np.isin(moments, kinds[nearest : nearest + 2, 1])
        moments[merged] = moments[merged].mean()
    return moments


def write_input(
    folder: Path,
    atoms: Atoms,
    moments: np.ndarray,
    library: Library,
    kpoints: Grid | np.ndarray,
    namelists: Namelists,
) -> None:
    """`pw.in` and links to its pseudopotentials. `kpoints` is a grid, or fractional points (n, 3)."""
    kinds = list(
        zip(atoms.get_chemical_symbols(), _few_moments(atoms.numbers, moments).tolist(), strict=True)
    )
    # Atoms of one element with different moments are different species to pw.x.
    species = {kind: f"{kind[0]}{index}" for index, kind in enumerate(dict.fromkeys(kinds))}
    system = {"ibrav": 0, "nat": len(atoms), "ntyp": len(species)}
    lines = ["ATOMIC_SPECIES"]
    for index, ((symbol, moment), name) in enumerate(species.items(), 1):
        # Links keep long paths, and quotes in them, out of Fortran's strings.
        link = folder / f"{symbol}.upf"
        if not link.exists():
            link.symlink_to(library.members[symbol].file)
        lines.append(f"{name} 1.0 {link.name}")
        if moments.any():
            share = np.clip(moment / library.members[symbol].valence, -0.99, 0.99)
            system |= {"nspin": 2, f"starting_magnetization({index})": share}

    def row(vector: np.ndarray) -> str:
        return " ".join(f"{value:.12f}" for value in vector)

    lines += ["CELL_PARAMETERS angstrom", *map(row, atoms.cell[:]), "ATOMIC_POSITIONS crystal"]
    positions = atoms.get_scaled_positions(wrap=False)
    lines += [f"{species[kind]} {row(position)}" for kind, position in zip(kinds, positions, strict=True)]
    if not isinstance(kpoints, Grid):
        lines += ["K_POINTS crystal", str(len(kpoints)), *(f"{row(point)} 1" for point in kpoints)]
    elif kpoints == Grid((1, 1, 1)):
        lines.append("K_POINTS gamma")
    else:
        lines += ["K_POINTS automatic", " ".join(map(str, [*kpoints.size, *[int(kpoints.shifted)] * 3]))]
    control = {"outdir": ".", "pseudo_dir": "."} | namelists["control"]
    complete = namelists | {"control": control, "system": system | namelists["system"]}
    (folder / "pw.in").write_text(write_namelists(complete) + "\n".join(lines) + "\n")


@dataclass(frozen=True)
class Output:
    """The XML file of a finished run, in ASE's units. The run's vectors were the structure's times `turn`."""

    root: ElementTree.Element
    turn: np.ndarray

    @classmethod
    def read(cls, folder: Path, turn: np.ndarray) -> "Output":
        return cls(ElementTree.parse(folder / "pwscf.save/data-file-schema.xml").getroot(), turn)

    def _numbers(self, path: str) -> np.ndarray:
        """One row for each element at the path."""
        return np.array([(found.text or "").split() for found in self.root.iterfind(f"output/{path}")], float)

    @property
    def electrons(self) -> float:
        return self._numbers("band_structure/nelec").item()

    def _by_band(self, quantity: str) -> np.ndarray:
        values = self._numbers(f"band_structure/ks_energies/{quantity}")
        spins = 2 if self.root.findtext("output/band_structure/lsda") == "true" else 1
        return values.reshape(len(values), spins, -1)

    @property
    def eigenvalues(self) -> np.ndarray:
        """Band energies (eV), shape (k-points, spins, bands)."""
        return self._by_band("eigenvalues") * Hartree

    @property
    def top_occupation(self) -> float:
        """The mean occupation of the highest band. Unless it is near 0, the run had too few bands."""
        return float(np.abs(self._by_band("occupations")[:, :, -1]).mean(axis=0).max())

    @property
    def gap(self) -> float:
        """Between filled and empty states at the run's k-points, in eV; 0 if a band is partly filled."""
        filled = self._by_band("occupations") > 0.5
        partly = (filled != filled[:1]).any() or (np.abs(self._by_band("occupations") - filled) > 0.1).any()
        return 0.0 if partly else float(self.eigenvalues[~filled].min() - self.eigenvalues[filled].max())

    def result(self, atoms: Atoms) -> Result:
        """`etot` includes the smearing's entropy term, so forces and stress are its derivatives."""
        version = next(self.root.iter("creator")).attrib["VERSION"]
        stress = -self.turn @ self._numbers("stress").reshape(3, 3) @ self.turn.T * Hartree / Bohr**3
        spin = self._numbers("magnetization/total")
        return Result(
            atoms=atoms.copy(),
            energy=self._numbers("total_energy/etot").item() * Hartree,
            forces=self._numbers("forces").reshape(-1, 3) @ self.turn.T * Hartree / Bohr,
            stress=full_3x3_to_voigt_6_stress(stress),
            program=f"Quantum ESPRESSO {version}",
            properties={"magnetization": spin.item()} if self.eigenvalues.shape[1] == 2 else {},
        )
