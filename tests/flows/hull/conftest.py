import json

import pytest
from ase import Atoms


@pytest.fixture(scope="session")
def crystals(shared):
    """Mg–Al–Ca crystals of the Materials Project, by id."""
    return {
        row["mp_id"]: Atoms(
            row["species"], cell=row["lattice"], scaled_positions=row["frac_coords"], pbc=True
        )
        for row in json.loads((shared / "materials-project/mg-al-ca-structures.json").read_text())
    }
