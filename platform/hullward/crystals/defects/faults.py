"""Stacking faults of fcc, hcp and bcc elements.

A cell is a stack of planes whose third vector is tilted by the slip, so it has one fault and no vacuum.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from hullward.crystals.extras import apply_extras
from hullward.crystals.phases import lattice_of
from hullward.crystals.symmetry import standard_cell

SPACING, LEAST_SPACING = 20.0, 10.0  # Å between a fault and its image


class _Plane(NamedTuple):
    """Vectors are Cartesian, in units of the lattice constants (a, a, c)."""

    name: str
    cell: Any  # two vectors in the plane, and the step to the next layer
    basis: Any  # the atoms of a layer; the crystal slips above the last
    slips: dict[str, Any]


_ROW = 3**0.5 / 2
_HCP = [(0, 0, 0), (1 / 2, _ROW / 3, 1 / 2)]
_PLANES = {
    "fcc": [
        _Plane(
            "(111)",
            np.array([(1, -1, 0), (0, 1, -1), (1, 1, 0)]) / 2,
            [(0, 0, 0)],
            {"intrinsic": (1 / 6, 1 / 6, -1 / 3), "unstable": (1 / 12, 1 / 12, -1 / 6)},
        )
    ],
    "hcp": [
        _Plane(
            "(0001)",
            [(1, 0, 0), (-1 / 2, _ROW, 0), (0, 0, 1)],
            _HCP,
            {"intrinsic": (-1 / 2, -_ROW / 3, 0), "unstable": (-1 / 4, -_ROW / 6, 0)},
        ),
        _Plane("(10-10)", [(0, 0, 1), (1, 0, 0), (1 / 2, _ROW, 0)], _HCP, {"unstable": (1 / 2, 0, 0)}),
    ],
    "bcc": [
        _Plane(
            name, [(1 / 2, -1 / 2, 1 / 2), across, step], [(0, 0, 0)], {"unstable": (1 / 4, -1 / 4, 1 / 4)}
        )
        for name, across, step in (
            ("(110)", (0, 0, -1), (1, 0, 0)),
            ("(211)", (0, 1, 1), (0, 0, -1)),
        )
    ],
}


class Stack(NamedTuple):
    """The cells of one slip plane. `faults` are by kind: "intrinsic" (I2 in hcp), or "unstable"."""

    plane: str
    layers: int
    perfect: Atoms
    faults: dict[str, Atoms]


def stacking_faults(host: Atoms, max_atoms: int, layers: dict[str, int] | None = None) -> Iterator[Stack]:
    """The faults on the usual slip planes; none if `host` is not fcc, hcp or bcc.

    An unstable fault is taken halfway along the slip. Its atoms are held in the plane, and free across it.

    Args:
        host: The crystal of an element, in any cell.
        max_atoms: Cells get thinner to stay within this, but not thinner than `LEAST_SPACING`.
        layers: By plane, the number of layers to use instead.
    """
    lengths = standard_cell(host).cell.lengths()
    for plane in _PLANES.get(lattice_of(host) or "", ()):
        unit = Atoms(host.numbers[[0] * len(plane.basis)], plane.basis * lengths, cell=plane.cell * lengths)
        height = unit.get_volume() / unit.cell.area(2)
        count = min(math.ceil(SPACING / height), max_atoms // len(unit))
        count = layers[plane.name] if layers else max(count, math.ceil(LEAST_SPACING / height))
        stack = unit.repeat((1, 1, count))
        faults = {kind: _slipped(stack, slip * lengths) for kind, slip in plane.slips.items()}
        yield Stack(plane.name, count, _slipped(stack, np.zeros(3)), faults)


def _slipped(stack: Atoms, slip: np.ndarray) -> Atoms:
    atoms = stack.copy()
    third, plane = stack.cell[2] + slip, stack.cell[:2]
    # Atoms move along the third vector, so it is brought as near to the normal as the lattice allows.
    atoms.cell[2] = third - np.floor(np.linalg.lstsq(plane.T, third)[0] + 0.501) @ plane
    atoms.set_cell(atoms.cell.standard_form()[0], scale_atoms=True)
    atoms.pbc = True
    atoms.wrap()
    apply_extras(atoms, {"fixed": [(True, True, False)] * len(atoms)})
    return atoms
