import pytest
import spglib
from ase import Atoms
from ase.build import bulk

from hullward.crystals import symmetry
from hullward.errors import InputError


@pytest.mark.parametrize("returns_none", ["1", "0"])
@pytest.mark.parametrize("function", [symmetry.symmetry, symmetry.primitive, symmetry.standard_cell])
def test_a_crystal_that_spglib_rejects_is_named(monkeypatch, function, returns_none):
    monkeypatch.setenv("SPGLIB_OLD_ERROR_HANDLING", returns_none)
    with pytest.raises(InputError, match="symmetry of Cu2 cannot be found"):
        function(Atoms("Cu2", cell=[3, 3, 3], pbc=True))


@pytest.mark.parametrize("tolerance", [symmetry.EXACT, symmetry.STANDARD, symmetry.RELAXED, symmetry.LOOSE])
@pytest.mark.parametrize("vacant", [[], [0], [0, 5]])
def test_a_large_cell_has_the_group_and_the_elements_that_spglib_finds_unaided(tolerance, vacant):
    atoms = bulk("NaCl", "rocksalt", 5.6, cubic=True) * 2
    del atoms[vacant]
    atoms.rattle(tolerance / 10, seed=0)
    cell = atoms.cell[:], atoms.get_scaled_positions(), atoms.numbers
    unaided = spglib.get_symmetry_dataset(cell, tolerance)
    assert symmetry.space_group(atoms, tolerance) == unaided.number > 1
    assert sorted(symmetry.standard_cell(atoms, tolerance).numbers) == sorted(unaided.std_types)
    assert sorted(symmetry.primitive(atoms, tolerance).numbers) == sorted(
        spglib.find_primitive(cell, tolerance)[2]
    )


def test_a_magnetic_primitive_cell_keeps_its_order():
    chromium = bulk("Cr", cubic=True)
    chromium.set_initial_magnetic_moments([1.5, -1.5])
    assert not symmetry.primitive(chromium * 2).has("initial_magmoms")
    kept = symmetry.primitive(chromium * 4, magnetic=True)
    assert sorted(kept.get_initial_magnetic_moments()) == [-1.5, 1.5]
    chromium.set_initial_magnetic_moments([0, 0])
    assert symmetry.primitive(chromium, magnetic=True).arrays["initial_magmoms"].tolist() == [0]


def test_a_group_is_named_from_its_operations():
    atoms = bulk("Mg")
    assert symmetry.group_with(*symmetry.operations(atoms), atoms.cell.array) == (194, "P6_3/mmc")
