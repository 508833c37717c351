import numpy as np
import pytest
import spglib
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list

from hullward.crystals import cells, symmetry
from hullward.crystals.defects.planar import tilt_boundaries
from hullward.errors import InputError


@pytest.mark.parametrize("returns_none", ["1", "0"])
@pytest.mark.parametrize("function", [symmetry.symmetry, symmetry.primitive, symmetry.standard_cell])
def test_a_crystal_that_spglib_rejects_is_named(monkeypatch, function, returns_none):
    monkeypatch.setenv("SPGLIB_OLD_ERROR_HANDLING", returns_none)
    with pytest.raises(InputError, match="symmetry of Cu2 cannot be found"):
        function(Atoms("Cu2", cell=[3, 3, 3], pbc=True))


def test_the_twins_of_hcp_are_as_dense_as_the_crystal_and_lack_no_atom():
    host = cells.elemental("Mg", "hcp", 23.0)
    twins = {boundary.name: boundary.atoms for boundary in tilt_boundaries(host, 2)}
    for name in ("(10-11) tilt", "(10-12) tilt"):
        atoms = twins[name]
        assert atoms.get_volume() / len(atoms) == pytest.approx(23.0)
        assert np.bincount(neighbor_list("i", atoms, 1.2 * cells.bond_length(host))).min() >= 11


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
