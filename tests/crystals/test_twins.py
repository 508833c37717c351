import numpy as np
import pytest
from ase.neighborlist import neighbor_list

from hullward.crystals import cells
from hullward.crystals.defects.planar import tilt_boundaries


def test_the_twins_of_hcp_are_as_dense_as_the_crystal_and_lack_no_atom():
    host = cells.elemental("Mg", "hcp", 23.0)
    twins = {boundary.name: boundary.atoms for boundary in tilt_boundaries(host, 2)}
    for name in ("(10-11) tilt", "(10-12) tilt"):
        atoms = twins[name]
        assert atoms.get_volume() / len(atoms) == pytest.approx(23.0)
        assert np.bincount(neighbor_list("i", atoms, 1.2 * cells.bond_length(host))).min() >= 11
