"""Simple salts that a reference lacks or puts far too high.

Without ErBr3, any crystal of erbium and bromine would look stable.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from ase import Atoms
from ase.data import atomic_numbers, covalent_radii

from hullward.crystals.formulas import electronegativity, parse_formula, reduced_formula
from hullward.crystals.pairs import near_pairs
from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.crystals.prototypes.spaces import Axes
from hullward.screening.oxidation import ANIONS, oxidation_states
from hullward.screening.search.loop import Search
from hullward.screening.search.relaxers import Relaxer
from hullward.screening.search.target import Target
from hullward.thermo.entries import formation_energy
from hullward.thermo.hull import Hull
from hullward.thermo.scales import Conversion

_GLANCE, _CLOSER_LOOK = 16, 150  # relaxations
_FAR = 0.05  # eV/atom
_BOUND = 1.4  # times the sum of the covalent radii
_POLAR = 0.3  # on Pauling's scale


def simple_salts(prototype: Prototype, axes: Axes, hull: Hull) -> Iterator[str]:
    """The reduced formulas of the anions on the largest site with each other element.

    The other element is in one of its common oxidation states. A binary prototype has none: its own
    crystals are such salts.
    """
    elements = sorted({symbol for axis in axes for symbol in axis} & hull.elements)
    largest = [axis for axis, n in zip(axes, prototype.counts, strict=True) if n == max(prototype.counts)]
    for anion in elements if len(axes) > 2 else ():
        if anion in ANIONS and any(anion in axis for axis in largest):
            cations = (s for s in elements if electronegativity(s) < electronegativity(anion) - _POLAR)
            salts = ({s: ANIONS[anion], anion: q} for s in cations for q in oxidation_states(s) if q > 0)
            yield from map(reduced_formula, salts)


def doubtful(
    formulas: Sequence[str], hull: Hull, relaxer: Relaxer, zeros: Mapping[str, float], to_hull: Conversion
) -> list[str]:
    """Those that the hull lacks, and those whose simplest cubic cell already lies far below it."""
    amounts = {formula: parse_formula(formula) for formula in formulas}
    found = {formula for formula in formulas if hull.lookup(amounts[formula]) is None}
    probes = {f: atoms for f in formulas if f not in found and (atoms := _cubic_cell(amounts[f]))}
    for formula, end in zip(probes, relaxer.relax(list(probes.values()), lambda _: math.inf), strict=True):
        if end:
            energy = formation_energy(end.energy / len(end.atoms), amounts[formula], zeros)
            if energy + to_hull.of_structure(end.atoms) < hull.decompose(amounts[formula]).energy - _FAR:
                found.add(formula)
    return sorted(found)


def _cubic_cell(amounts: Mapping[str, float]) -> Atoms | None:
    """Rock salt, fluorite or ReO3, if the formula fits one."""
    (one, first), (count, second) = sorted((n, symbol) for symbol, n in amounts.items())
    if one != 1 or count > 3:
        return None
    if count < 3:
        return get_prototype("rocksalt" if count == 1 else "fluorite").build([first, second])
    return get_prototype("perovskite").build(["H", first, second])[1:]


def lowest_if_near(
    formula: str, hull: Hull, relaxer: Relaxer, zeros: Mapping[str, float], to_hull: Conversion
) -> Atoms | None:
    """The lowest form that a short search finds, unless a first glance finds no salt below the hull.

    `zeros` are the relaxer's energies of the elements in eV/atom, and `to_hull` converts from its scale.
    """
    target = Target.parse(formula)
    amounts = dict(zip(target.elements, target.composition or (), strict=True))
    search = Search(Target.parse(formula, max(8, sum(amounts.values()))))
    search.run_round(relaxer, _GLANCE)
    for form in search.lowest():
        energy = formation_energy(form.energy, amounts, zeros) + to_hull.of_structure(form.atoms)
        if energy < hull.decompose(amounts).energy and _is_salt(form.atoms):
            closer = Search(target)
            closer.run_round(relaxer, _CLOSER_LOOK)
            lowest = min([form, *closer.lowest()], key=lambda each: each.energy).atoms
            return lowest if _is_salt(lowest) else None
    return None


def _is_salt(atoms: Atoms) -> bool:
    """No two anions are bound. MnCl7 is MnCl2 and chlorine, which the chloride correction flatters."""
    anion = atomic_numbers[max(atoms.symbols.species(), key=electronegativity)]
    first, _, _ = near_pairs(atoms[atoms.numbers == anion], _BOUND * 2 * covalent_radii[anion])
    return not len(first)
