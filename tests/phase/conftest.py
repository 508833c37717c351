import json
from functools import partial

import pytest
from ase import Atoms

from hullward.engines import make_engine
from hullward.engines.lammps.dynamics import LammpsForces


@pytest.fixture(scope="session")
def eam_file(shared):
    """Of the two EAM potentials, the quicker."""
    return shared / "potentials/almg.liu.eam.alloy"


@pytest.fixture(scope="session")
def eam(eam_file):
    return partial(LammpsForces, make_engine("lammps", ["Al", "Mg"], files=[eam_file]))


@pytest.fixture(scope="session")
def crystals(shared):
    """Mg–Al–Ca crystals of the Materials Project, by id."""
    return {
        row["mp_id"]: Atoms(
            row["species"], cell=row["lattice"], scaled_positions=row["frac_coords"], pbc=True
        )
        for row in json.loads((shared / "materials-project/mg-al-ca-structures.json").read_text())
    }
