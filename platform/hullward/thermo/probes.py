"""A test, which needs no label, of whether a force field is on the scale that it was declared to be on."""

import statistics
from collections.abc import Callable, Collection

from ase import Atoms
from ase.build import bulk

from hullward.crystals.ground_states import ground_state
from hullward.errors import ScaleError
from hullward.thermo.agreement import check
from hullward.thermo.entries import Entry, formation_energy, formula_of
from hullward.thermo.references import bundled_reference
from hullward.thermo.scales import MP_2019, conversion, fixed_zeros

# Their ground state is rock salt. The lattice constants are PBE's, in Å.
_ROCK_SALTS = {"MgO": 4.256, "CaO": 4.839, "LiF": 4.083, "NaCl": 5.692, "CaS": 5.716, "TiN": 4.254}
# In eV/atom. A molecule or a magnet, unrelaxed, can be off by a few tenths in a good force field.
_USUAL_MISS, _WORST_MISS = 0.2, 0.6


def check_force_field(
    name: str, scale: str | None, elements: Collection[str], energy: Callable[[Atoms], float | None]
) -> None:
    """Raise `ScaleError` unless its elements, and a few salts, have the Materials Project's energies.

    The salts catch a force field that was trained on energies with the corrections already added.

    Args:
        name: What messages call it.
        scale: As declared. One without `fixed_zeros` is not tested.
        elements: Those that it will be used for.
        energy: Its total energy of a structure in eV, or None if it does not cover that structure.
    """
    if not scale or (zeros := fixed_zeros(scale)) is None:
        return
    if lacking := sorted(set(elements) - zeros.keys()):
        raise ScaleError(
            f"the Materials Project has no energy of {', '.join(lacking)} for {name} to count from"
        )

    def entry(atoms: Atoms) -> Entry | None:
        if (total := energy(atoms)) is None:
            return None
        e_form = formation_energy(total / len(atoms), atoms.symbols.formula.count(), zeros)
        return Entry(formula_of(atoms), e_form + conversion(scale, MP_2019).of_structure(atoms))

    advice = f"So it is not on the scale {scale!r}"
    if pure := list(filter(None, (entry(ground_state(symbol).atoms) for symbol in sorted(elements)))):
        worst = max(pure, key=lambda element: abs(element.e_form))
        usual = statistics.median_low(abs(element.e_form) for element in pure)
        if abs(worst.e_form) > _WORST_MISS or usual > _USUAL_MISS:
            raise ScaleError(
                f"{name} misses the Materials Project's energy of pure {worst.formula} by "
                f"{worst.e_form:+.2f} eV/atom. {advice}"
            )
    salts = (entry(bulk(formula, "rocksalt", a=a)) for formula, a in _ROCK_SALTS.items())
    check(name, filter(None, salts), bundled_reference(), advice=advice)
