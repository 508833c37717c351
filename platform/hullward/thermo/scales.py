"""Energy scales. Two of them meet only through a conversion named here."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from hullward.crystals.formulas import ATOMIC_NUMBERS
from hullward.crystals.prototypes.prototype import Prototype
from hullward.crystals.prototypes.spaces import Axes, along, contains
from hullward.errors import ScaleError
from hullward.thermo.distances import NO_REFERENCE  # noqa: F401

PBE = "pbe"
MP_2019 = "mp-2019"
MP_2020 = "mp-2020"  # today's GGA and GGA+U energies of the Materials Project
MP_UNCORRECTED = "mp-uncorrected"  # computed with its settings, +U included, and not yet corrected

# The Materials Project computes the oxides and fluorides of these metals with GGA+U.
HUBBARD_METALS = frozenset({"V", "Cr", "Mn", "Fe", "Co", "Ni", "Mo", "W"})
HUBBARD_ANIONS = frozenset({"O", "F"})


@dataclass(frozen=True)
class Conversion:
    """Adds `shifts[element]` eV for each atom of that element to a formation energy.

    Sulphur is shifted only as an anion. With `hubbard`, no shift reaches the target scale for the
    compounds that it treats with +U; every method gives NaN for those.
    """

    source: str
    target: str
    shifts: Mapping[str, float] = field(default_factory=dict)
    hubbard: bool = False
    # Per oxygen atom that is bound to another.
    bound_oxygen: Mapping[str, float] = field(default_factory=dict)

    def reaches(self, elements: Collection[str]) -> bool:
        """Whether a compound of these elements can be put on the target scale."""
        return not self.hubbard or HUBBARD_METALS.isdisjoint(elements) or HUBBARD_ANIONS.isdisjoint(elements)

    def of_space(self, prototype: Prototype, axes: Axes) -> np.ndarray:
        """The shift (eV/atom) of every filling, with one axis per site.

        No geometry is known, so oxygen counts as oxide and sulphur is judged from the prototype.
        """
        total = np.zeros(tuple(map(len, axes)))
        for site, fraction in enumerate(prototype.fractions):
            shift = fraction * along(axes, site, lambda symbol: self.shifts.get(symbol, 0.0))
            if "S" in axes[site] and "S" in self.shifts:
                shift = shift * (along(axes, site, "S".__ne__) | _sulphur_is_anion(prototype, axes, site))
            total += shift
        return self._without_hubbard(total, axes)

    def _without_hubbard(self, total: np.ndarray, axes: Axes) -> np.ndarray:
        if self.hubbard and any(not HUBBARD_METALS.isdisjoint(axis) for axis in axes):
            total[contains(axes, HUBBARD_METALS) & contains(axes, HUBBARD_ANIONS)] = np.nan
        return total

    def of_sites(self, prototype: Prototype, elements: Sequence[str]) -> float:
        """The shift (eV/atom) of one filling with no geometry."""
        return self.of_space(prototype, [[symbol] for symbol in elements]).item()

    def of_structure(self, atoms: Atoms) -> float:
        """The shift (eV/atom) of a relaxed structure, with its anions classified by pymatgen."""
        symbols = atoms.get_chemical_symbols()
        if not self.reaches(symbols):
            return np.nan
        if not self.shifts or len(set(symbols)) == 1:
            return 0.0
        from pymatgen.core.structure_analyzer import oxide_type, sulfide_type
        from pymatgen.io.ase import AseAtomsAdaptor

        structure = AseAtomsAdaptor.get_structure(atoms)
        total = sum(self.shifts.get(symbol, 0.0) for symbol in symbols)
        if "S" in symbols and sulfide_type(structure) is None:
            total -= symbols.count("S") * self.shifts["S"]
        if "O" in symbols:
            kind, bound = oxide_type(structure, 1.05, return_nbonds=True)  # type: ignore[str-unpack]
            if kind in self.bound_oxygen:
                total += int(bound) * self.bound_oxygen[kind] - symbols.count("O") * self.shifts["O"]
        return total / len(symbols)


def _sulphur_is_anion(prototype: Prototype, axes: Axes, site: int) -> np.ndarray:
    """The Materials Project's test: its nearest atoms are, on average, no more electronegative than it.

    Those are the atoms within 0.4 Å of the nearest, with covalent radii standing in for bond lengths.
    """
    from pymatgen.core import Element

    def electronegativity(symbol: str) -> float:
        return float(Element(symbol).data.get("X", np.nan))

    around = prototype.neighbours(site)
    radii = np.broadcast_arrays(
        *(along(axes, s, lambda e: covalent_radii[ATOMIC_NUMBERS[e]]) for s in around)
    )
    pulls = np.broadcast_arrays(*(along(axes, s, electronegativity) for s in around))
    near = np.array(radii) < np.min(radii, axis=0) + 0.4
    return ~(np.mean(pulls, axis=0, where=near) > electronegativity("S") + 1e-9)


class _ToMP2020(Conversion):
    """pymatgen's MaterialsProject2020Compatibility. It corrects no element, so formation energies shift."""

    def of_space(self, prototype: Prototype, axes: Axes) -> np.ndarray:
        from hullward.thermo import mp2020

        total = mp2020.space_corrections(prototype, axes, hubbard=self.source == MP_UNCORRECTED)
        for site, fraction in enumerate(prototype.fractions):
            if "S" in axes[site]:
                anion = along(axes, site, "S".__eq__) & _sulphur_is_anion(prototype, axes, site)
                total += fraction * mp2020.per_atom("S") * anion
        return self._without_hubbard(total, axes)

    def of_structure(self, atoms: Atoms) -> float:
        from hullward.thermo import mp2020

        symbols = atoms.get_chemical_symbols()
        if self.source == MP_UNCORRECTED:
            return mp2020.correction(Counter(symbols), atoms, mp2020.hubbard_parameters(symbols))
        return mp2020.correction(Counter(symbols), atoms) if self.reaches(symbols) else np.nan


_CONVERSIONS = (
    _ToMP2020(PBE, MP_2020, hubbard=True),
    _ToMP2020(MP_UNCORRECTED, MP_2020),
    # From pymatgen's legacy corrections: the anion terms for O and S, and for H, N, F and Cl the
    # fitted energy of the element less its PBE energy. Nothing is fitted here.
    Conversion(
        PBE,
        MP_2019,
        shifts={"H": -0.153, "N": -0.384, "O": -0.702, "F": -0.491, "S": -0.663, "Cl": -0.595},
        hubbard=True,
        bound_oxygen={"peroxide": -0.466, "superoxide": -0.146, "ozonide": 0.0},
    ),
)


def parse_scale(name: str) -> str:
    return name.strip().lower()


def conversion(source: str, target: str) -> Conversion:
    """The way from one scale to another, or a `ScaleError`."""
    source, target = parse_scale(source), parse_scale(target)
    known = [c for c in itertools.chain([Conversion(target, target)], _CONVERSIONS) if c.target == target]
    for candidate in known:
        if candidate.source == source:
            return candidate
    raise ScaleError(
        f"no conversion is known from the scale {source!r} to {target!r}, "
        "so these energies cannot be compared. "
        f"Scales that reach it: {', '.join(c.source for c in known)}"
    )
