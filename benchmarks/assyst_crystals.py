"""`random_crystals` beside the `assyst` package on PyXtal: speed, validity, coverage and diversity.

    python benchmarks/assyst_crystals.py [PAIRS]

Mg–Al–Ca with 1 to 10 atoms and the paper's radii. We make the whole set. The peer (`pip install assyst`)
gets PAIRS random (formula, group) pairs that PyXtal accepts, and is compared with our crystals of those.
"""

import sys
import time
import warnings
from functools import cache

import numpy as np
import spglib
from assyst.crystals import sample
from pymatgen.optimization.neighbors import find_points_in_spheres
from pyxtal.symmetry import Group

from hullward.crystals import random_crystals
from hullward.crystals.random.filters import aspect_ratio
from hullward.crystals.random.generation import stoichiometries

RADII = {"Mg": 0.9, "Al": 0.95, "Ca": 1.15}
warnings.simplefilter("ignore")


def key(atoms, group):
    return tuple(sorted(atoms.symbols.formula.count().items())), group


def is_valid(atoms):
    """By pymatgen's neighbour search, which shares no code with the generator."""
    points, periodic = atoms.positions, np.ones(3, dtype=np.int64)
    i, j, _, d = find_points_in_spheres(points, points, 2.3, periodic, atoms.cell.array)
    radii = np.array([RADII[symbol] for symbol in atoms.symbols])
    overlaps = (d < radii[i] + radii[j] - 1e-9) & ((i != j) | (d > 1e-6))
    return not overlaps.any() and aspect_ratio(atoms.cell.array) <= 6


def operations(found):
    shifts = np.rint(found["translations"] * 24).astype(int) % 24
    return {(r.tobytes(), t.tobytes()) for r, t in zip(found["rotations"], shifts, strict=True)}


@cache
def required(group):
    return operations(spglib.get_symmetry_from_database(Group(group).hall_number))


def symmetry_of(atoms):
    """Whether spglib finds every operation of the requested group, and whether it finds no other."""
    cell = atoms.cell.array, atoms.get_scaled_positions(), atoms.numbers
    found, wanted = spglib.get_symmetry(cell, 1e-5), required(atoms.info["spacegroup"])
    return wanted <= operations(found), len(found["rotations"]) == len(wanted)


def spread(frames):
    values = {
        "volume (Å³/atom)": [atoms.get_volume() / len(atoms) for atoms in frames],
        "aspect ratio": [aspect_ratio(atoms.cell.array) for atoms in frames],
        "largest skew, triclinic and monoclinic (°)": [
            np.abs(atoms.cell.angles() - 90).max() for atoms in frames if atoms.info["group"] <= 15
        ],
    }
    return "; ".join(f"{name} {np.percentile(v, [5, 50, 95]).round(1)}" for name, v in values.items())


next(random_crystals("Cu"))  # loads the compiled kernel
start = time.process_time()
ours = list(random_crystals(RADII, max_atoms=10, radii=RADII))
rate = len(ours) / (time.process_time() - start)
held, exact = np.sum([symmetry_of(atoms) for atoms in ours], axis=0)
print(f"hullward: {len(ours):,} crystals, {sum(map(is_valid, ours)):,} valid, {rate:,.0f} per CPU second")
print(f"spglib finds the group or a supergroup in {held:,}, and exactly the group in {exact:,}")

by_pair = {key(atoms, atoms.info["spacegroup"]): atoms for atoms in ours}
groups = {number: Group(number) for number in range(1, 231)}
accepts = cache(lambda counts, number: groups[number].check_compatible(list(counts))[0])
theirs = [
    (formula, number)
    for formula in stoichiometries(RADII, 10)
    for number in groups
    if accepts(tuple(sorted((n for _, n in formula), reverse=True)), number)
]
print(f"PyXtal accepts {len(theirs):,} pairs, of which we lack {len(set(theirs) - set(by_pair))}")

rng = np.random.default_rng(0)
pairs = [theirs[i] for i in rng.choice(len(theirs), int(sys.argv[1]) if sys.argv[1:] else 200, replace=False)]
made, start = [], time.process_time()
for formula, number in pairs:
    try:
        made += sample([dict(formula)], [number], tolerance=RADII, rng=rng)
    except RuntimeError:  # PyXtal gave up
        continue
seconds = time.process_time() - start
for atoms in made:
    atoms.info["group"] = atoms.info["requested spacegroup"]
valid = list(filter(is_valid, made))
print(
    f"assyst: {len(made)} crystals of {len(pairs)}, {len(valid)} valid, "
    f"{len(valid) / seconds:.1f} per CPU second"
)
print(f"Ratio: {rate * seconds / len(valid):.0f}")
same = [by_pair[key(atoms, atoms.info["group"])] for atoms in valid]
for atoms in same:
    atoms.info["group"] = atoms.info["spacegroup"]
for name, frames in (("hullward", same), ("assyst", valid)):
    found = [spglib.get_symmetry_dataset((a.cell.array, a.get_scaled_positions(), a.numbers)) for a in frames]
    exact = np.mean([f.number == a.info["group"] for f, a in zip(found, frames, strict=True)])
    print(f"{name}: exactly the requested group in {exact:.0%} of these")
print("5th, 50th and 95th percentiles", f"hullward: {spread(same)}", f"assyst: {spread(valid)}", sep="\n")
