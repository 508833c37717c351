"""Special quasirandom structures (Zunger et al., 1990) on fcc, hcp and bcc, through icet."""

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
from ase import Atoms
from ase.build import make_supercell
from icet import ClusterSpace
from icet.input_output.logging_tools import logger
from icet.tools.structure_generation import generate_sqs_from_supercells

from hullward.crystals.cells import elemental, scaled

SIZES = (32, 16, 8)
_FACES, _BODY = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]]), np.array([[-1, 1, 1], [1, -1, 1], [1, 1, -1]])
_DOUBLED = 2 * np.eye(3, dtype=int)
# Compact cells with those numbers of atoms, in units of the conventional cell.
_SUPERCELLS = {
    "fcc": (_DOUBLED, _BODY, _FACES),
    "bcc": (2 * _FACES, _DOUBLED, _BODY),
    "hcp": (np.array([[3, 1, 0], [1, 3, 0], [0, 0, 2]]), _DOUBLED, np.diag([2, 2, 1])),
}
_VOLUME = 20.0  # Å³/atom while annealing, which puts nearest neighbours 3 Å apart
_CUTOFFS = [5.4, 3.6]  # Å: three or four shells of pairs, and the smallest triplets
_STAND_INS = ("Ag", "Au", "Cu")
_STEPS_PER_ATOM = 30


def compositions(elements: Sequence[str], size: int, divisions: int) -> Iterator[dict[str, int]]:
    """The binary and ternary numbers of atoms in a cell of `size`, in steps of 1/`divisions` or one atom."""
    steps = min(size, divisions)
    for order in (2, 3):
        for symbols in itertools.combinations(elements, order):
            for cuts in itertools.combinations(range(1, steps), order - 1):
                edges = [round(size * cut / steps) for cut in (0, *cuts, steps)]
                yield dict(zip(symbols, np.diff(edges).tolist(), strict=True))


def sqs(lattice: str, counts: Mapping[str, int], volume: float) -> Atoms:
    """The SQS with these numbers of atoms, which add up to one of `SIZES`, at `volume` Å³ per atom."""
    symbols = sorted(counts, key=counts.__getitem__)
    atoms = scaled(_annealed(lattice, tuple(counts[symbol] for symbol in symbols)), volume / _VOLUME)
    names = dict(zip(_STAND_INS, symbols, strict=False))
    atoms.symbols = [names[symbol] for symbol in atoms.symbols]
    return atoms


@cache
def _space(lattice: str, order: int) -> ClusterSpace:
    return ClusterSpace(elemental(_STAND_INS[0], lattice, _VOLUME), _CUTOFFS, list(_STAND_INS[:order]))


@cache
def _annealed(lattice: str, counts: tuple[int, ...]) -> Atoms:
    """An occupation does not depend on which elements take part, so one serves many alloys."""
    size = sum(counts)
    unit = elemental(_STAND_INS[0], lattice, _VOLUME, cubic=True)
    cell = make_supercell(unit, _SUPERCELLS[lattice][SIZES.index(size)])
    shares = {symbol: count / size for symbol, count in zip(_STAND_INS, counts, strict=False)}
    # icet reports to standard output, and seeds Python's global generator.
    level, state = logger.level, random.getstate()
    logger.setLevel("ERROR")
    try:
        return generate_sqs_from_supercells(
            _space(lattice, len(counts)),
            [cell],
            shares,
            T_start=1.0,
            n_steps=_STEPS_PER_ATOM * size,
            random_seed=0,
        )
    finally:
        logger.setLevel(level)
        random.setstate(state)
