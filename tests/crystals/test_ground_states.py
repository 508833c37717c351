import pytest

from hullward.crystals.ground_states import ground_state, is_ground_state
from hullward.crystals.symmetry import space_group
from hullward.thermo.mp_elements import MP_ELEMENTS


def test_every_ground_state_is_near_the_materials_projects(foundation):
    """As they are, unrelaxed, by the foundation potential."""
    frames = [ground_state(symbol).atoms for symbol in MP_ELEMENTS]
    found = zip(MP_ELEMENTS.items(), foundation.run_many(frames), strict=True)
    misses = {symbol: result.energy / len(result.atoms) - zero for (symbol, zero), result in found}
    assert {symbol for symbol, miss in misses.items() if abs(miss) > 0.05} <= {"B", "U", "Np", "Pu"}
    assert max(map(abs, misses.values())) < 0.13 and abs(misses["Mn"]) < 0.02


@pytest.mark.parametrize(
    ("symbol", "size", "group"),
    [("Mn", 29, 217), ("La", 4, 194), ("U", 2, 63), ("Pu", 16, 11), ("Ra", 1, 229)],
)
def test_the_crystals_that_the_delta_test_lacks(symbol, size, group):
    atoms = ground_state(symbol).atoms
    assert (len(atoms), space_group(atoms)) == (size, group) and is_ground_state(atoms)


def test_no_ground_state_turns_spin_off():
    assert not ground_state("V").atoms.has("initial_magmoms")
