"""Writes two small networks with random weights, and what the `nequix` package computes with them.

Run it where `nequix` 0.4.5 and JAX are installed; the tests need only its output.
"""

from pathlib import Path

import ase.io
import equinox
import jax
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from nequix.calculator import NequixCalculator
from nequix.model import Nequix, save_model

COMMON = {"radial_basis_size": 5, "radial_mlp_size": 8, "mlp_init_scale": 4.0, "index_weights": False}
COMMON |= {"shift": -1.5, "scale": 0.7, "avg_n_neighbors": 12.0}
NETWORKS = {
    "normed": {"hidden_irreps": "10x0e + 5x1o + 3x2e", "lmax": 3, "n_layers": 3, "layer_norm": True}
    | {"cutoff": 4.5, "radial_mlp_layers": 1, "radial_polynomial_p": 2.0},
    "plain": {"hidden_irreps": "36x0e + 3x1o + 2x2e", "lmax": 2, "n_layers": 2, "layer_norm": False}
    | {"cutoff": 4.0, "radial_mlp_layers": 3, "radial_polynomial_p": 6.0},
}

for name, own in NETWORKS.items():
    model = Nequix(jax.random.key(1), 3, atom_energies=[-1.0, -2.0, -0.5], **COMMON, **own)
    arrays, rest = equinox.partition(model, equinox.is_array)
    arrays = jax.tree.map(
        lambda a: a * jax.random.uniform(jax.random.key(2), a.shape, minval=0.5, maxval=2), arrays
    )
    path = Path(__file__).with_name(f"{name}.nqx")
    save_model(path, equinox.combine(arrays, rest), {"atomic_numbers": [29, 8, 13], **COMMON, **own})
    cell = [[3.9, 0.3, 0.2], [0.1, 3.7, -0.3], [0.7, -0.5, 3.4]]
    positions = [(0, 0, 0), (0.52, 0.45, 0.1), (0.1, 0.55, 0.57), (0.6, 0.05, 0.5)]
    atoms = Atoms("CuAlO2", cell=cell, scaled_positions=positions, pbc=True)
    calculator = NequixCalculator(model_path=path, use_kernel=False)
    calculator.calculate(atoms)
    atoms.calc = SinglePointCalculator(atoms, **calculator.results)
    ase.io.write(path.with_suffix(".extxyz"), atoms)
