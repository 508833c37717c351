import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st

from hullward.crystals.checks import CLOSEST, check_structure
from hullward.errors import InputError


@given(st.integers(0, 10**6), st.sampled_from([2, 12, 160]), st.floats(0.3, 0.7))
def test_atoms_overlap_where_ases_neighbour_list_says_so(seed, size, gap):
    random = np.random.default_rng(seed)
    cell = (np.eye(3) + random.uniform(-0.45, 0.45, (3, 3))) * (60 * size) ** (1 / 3)
    atoms = Atoms(numbers=[1] * size, scaled_positions=random.random((size, 3)), cell=cell, pbc=True)
    direction = random.normal(size=3)
    shift = random.integers(-2, 3, 3) @ cell
    atoms.positions[1] = atoms.positions[0] + gap * direction / np.linalg.norm(direction) + shift
    try:
        check_structure(atoms, "cell")
    except InputError as error:
        assert "overlap" in str(error)
        # At exactly the limit, rounding decides.
        assert len(neighbor_list("i", atoms, CLOSEST + 1e-12))
    else:
        assert not len(neighbor_list("i", atoms, CLOSEST - 1e-12))
