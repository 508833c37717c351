import os
import subprocess

import numpy as np
import pytest
from ase import Atoms

from hullward import programs
from hullward.mtp import Potential, generate_basis


@pytest.fixture(scope="session")
def random_potential():
    def make(level, elements=("Al", "Cu"), cutoff=5.0, seed=0):
        rng, basis, n = np.random.default_rng(seed), generate_basis(level), len(elements)
        radial = rng.normal(size=(n, n, basis.n_radial, 8))
        linear = rng.normal(size=len(basis))
        return Potential(elements, basis, 1.5, cutoff, radial, rng.normal(size=n), linear, 0.1 / cutoff**2)

    return make


@pytest.fixture
def triclinic():
    """Smaller than the cutoff, with no symmetry, and with an atom outside the cell."""
    cell = [[4.1, 0.0, 0.0], [1.3, 4.4, 0.0], [-0.9, 1.6, 4.9]]
    places = [[0.02, 0.01, 0.0], [0.5, 0.45, 0.08], [0.1, 0.52, 0.47], [1.55, -0.03, 0.56]]
    return Atoms("AlCuCuAl", scaled_positions=places, cell=cell, pbc=True)


@pytest.fixture
def program(tmp_path):
    """`program("mlip", "mlp", …)` runs a conda-forge program in `tmp_path`, and returns what it printed."""

    def run(package, executable, *arguments):
        command = [programs.install(package) / "bin" / executable, *arguments]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
