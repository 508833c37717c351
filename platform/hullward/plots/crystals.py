"""Crystals as data for the viewer in `templates/crystal_viewer.html`."""

import itertools
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.data.colors import jmol_colors

_WIDTH, _MOST_ATOMS = 6.5, 160  # Short cell vectors are repeated to this many Å, within this many atoms.
_BOND = 1.15  # of the distance to an atom's nearest neighbour


def ball_and_stick(atoms: Atoms) -> dict[str, Any]:
    """A few cells, centred, in Å: `atoms` as element and position, `bonds`, `edges` and `elements`."""
    repeats = np.ceil(_WIDTH / atoms.cell.lengths()).astype(int)
    while len(atoms) * repeats.prod() > _MOST_ATOMS and repeats.max() > 1:
        repeats[repeats.argmax()] -= 1
    block = Atoms(
        atoms.numbers, scaled_positions=(atoms.get_scaled_positions() + 1e-4) % 1, cell=atoms.cell
    ).repeat(repeats)
    middle = block.cell.array.sum(axis=0) / 2
    positions = block.positions - middle
    distances = np.linalg.norm(positions[:, None] - positions, axis=2) + 99 * np.eye(len(block))
    nearest = np.array([distances[block.numbers == z].min() for z in block.numbers])
    bonds = np.triu(distances < _BOND * np.maximum(nearest[:, None], nearest), 1)
    corners = np.array(list(itertools.product((0, 1), repeat=3)))
    edges = [(a, b) for a, b in itertools.combinations(corners, 2) if np.abs(a - b).sum() == 1]
    return {
        "atoms": [
            [symbol, *place] for symbol, place in zip(block.symbols, positions.round(2).tolist(), strict=True)
        ],
        "bonds": np.argwhere(bonds).tolist(),
        "edges": (np.array(edges) @ atoms.cell.array - middle).round(2).tolist(),
        "elements": {
            symbol: [
                "#" + (255 * jmol_colors[z]).astype(np.uint8).tobytes().hex(),
                0.2 + 0.22 * covalent_radii[z],
            ]
            for symbol, z in zip(atoms.symbols, atoms.numbers, strict=True)
        },
    }
