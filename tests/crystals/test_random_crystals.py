import gzip
import itertools
import json
import subprocess
import sys
from collections import Counter
from importlib import metadata

import numpy as np
import pytest
import spglib
from ase import Atoms
from ase.build import bulk
from ase.data import chemical_symbols
from ase.neighborlist import neighbor_list

from hullward.crystals import random_crystals
from hullward.crystals.random import wyckoff
from hullward.crystals.random.filters import aspect_ratio, hard_radii
from hullward.crystals.random.generation import balanced_order, crystal_seeds, stoichiometries
from hullward.crystals.random.packing import clearance
from hullward.crystals.random.perturbations import cleaved
from hullward.db.structures import structure_id
from hullward.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
RADII = {"Mg": 0.9, "Al": 0.95, "Ca": 1.15}


def least_ratio(atoms, radii):
    sizes = np.array([radii[symbol] for symbol in atoms.symbols])
    i, j, d = neighbor_list("ijd", atoms, 2 * sizes.max())
    return (d / (sizes[i] + sizes[j])).min(initial=1.0)


def test_the_table_has_pymatgens_multiplicities_and_free_parameters():
    def table(name):
        path = f"pymatgen/analysis/prototypes/wyckoff-position-{name}.json.gz"
        return json.loads(gzip.decompress(metadata.distribution("pymatgen").locate_file(path).read_bytes()))

    sizes, freedoms = table("multiplicities"), table("params")
    for group in wyckoff.GROUPS:
        theirs = Counter((n, freedoms[str(group)][letter]) for letter, n in sizes[str(group)].items())
        assert Counter((p.multiplicity, p.freedom) for p in wyckoff.positions(group)) == theirs, group


def test_spglib_finds_each_of_the_230_groups_on_its_general_position():
    rng = np.random.default_rng(0)
    for group in wyckoff.GROUPS:
        general = wyckoff.positions(group)[0]
        orbits = [general.maps @ [*rng.random(3), 1] for _ in range(2 if general.multiplicity > 8 else 3)]
        gamma = 120 if 143 <= group <= 194 else 90
        lengths = [20, 20, 20] if group > 194 else [20, 20, 23] if group > 74 else [17, 20, 23]
        angles = [80, 100, 75] if group < 3 else [90, 100, 90] if group < 16 else [90, 90, gamma]
        cell = Atoms(cell=lengths + angles).cell.array
        kinds = np.repeat(range(len(orbits)), general.multiplicity)
        assert spglib.get_symmetry_dataset((cell, np.vstack(orbits), kinds), 1e-4).number == group


@pytest.mark.parametrize("group", [2, 47, 123, 194, 216, 221])
def test_a_group_holds_exactly_the_formulas_that_trying_all_orbits_finds(group):
    reachable = {(0, 0)}
    for position in wyckoff.positions(group):
        size = position.multiplicity
        steps = (
            itertools.product(range(0, 9, size), repeat=2)
            if position.freedom
            else [(0, 0), (size, 0), (0, size)]
        )
        reachable = {(a + m, b + n) for m, n in steps for a, b in reachable if max(a + m, b + n) <= 8}
    for counts in itertools.product(range(1, 9), repeat=2):
        assert wyckoff.can_hold(group, counts) == (counts in reachable)


def test_crystals_have_their_formula_their_group_and_room_for_their_atoms():
    crystals = list(random_crystals(RADII, 8, min_atoms=8, max_each={"Mg": 4, "Al": 2, "Ca": 2}, radii=RADII))
    orders = {t.number: t for t in map(spglib.get_spacegroup_type, range(530, 0, -1))}
    exact = 0
    assert len(crystals) > 80
    for atoms in crystals:
        group = atoms.info["spacegroup"]
        assert atoms.get_chemical_formula() == "Al2Ca2Mg4"
        assert least_ratio(atoms, RADII) >= 1 and aspect_ratio(atoms.cell.array) <= 6
        found = spglib.get_symmetry_dataset((atoms.cell.array, atoms.get_scaled_positions(), atoms.numbers))
        order = len(spglib.get_symmetry_from_database(orders[group].hall_number)["rotations"])
        assert found.number == group or (len(found.rotations) > order and len(found.rotations) % order == 0)
        exact += found.number == group
    # With so few atoms, many groups have only positions that bring further symmetry.
    assert exact > len(crystals) / 3


def test_limits_that_are_hard_to_meet_are_met_all_the_same():
    radii = {"H": 0.3, "Cs": 4.0}
    for atoms in random_crystals(radii, 9, min_atoms=9, groups=[1, 99, 183], radii=radii, max_aspect=1.2):
        assert least_ratio(atoms, radii) >= 1 and aspect_ratio(atoms.cell.array) <= 1.2


def test_a_seed_gives_the_same_crystals_however_the_work_is_split():
    def ids(*arguments, **options):
        return {structure_id(atoms) for atoms in random_crystals(*arguments, n_spg=2, **options)}

    whole = ids("Mg Al", 3, groups=[1, 12, 194], seed=7)
    parts = [ids(["Al", "Mg"], n, min_atoms=n, groups=[g], seed=7) for g in (194, 1, 12) for n in (3, 2, 1)]
    assert whole == set.union(*parts) and len(whole) == sum(map(len, parts))
    assert ids("Al", 3, groups=[12], seed=7) < whole
    assert whole.isdisjoint(ids("Mg Al", 3, groups=[1, 12, 194], seed=8))


def test_another_process_gets_the_same_crystal_and_loads_numba_only_then():
    script = (
        "import sys, hullward.crystals as c; assert 'numba' not in sys.modules;"
        "print(list(c.random_crystals('Mg Al', 3, groups=[2]))[-1].positions.tolist())"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert json.loads(printed) == list(random_crystals("Mg Al", 3, groups=[2]))[-1].positions.tolist()


def test_clearance_agrees_with_ases_neighbours_in_skewed_cells():
    rng = np.random.default_rng(1)
    for _ in range(25):
        cell = np.array([[1, 0, 0], [3, 1, 0], [-2, 1, 1]]) @ (rng.normal(0, 0.6, (3, 3)) + 3.5 * np.eye(3))
        atoms = Atoms("MgAlCa", scaled_positions=rng.uniform(-2, 2, (3, 3)), cell=cell, pbc=True)
        found = clearance(cell, atoms.get_scaled_positions(wrap=False), np.array(list(RADII.values())), 0)
        assert found == pytest.approx(least_ratio(atoms, RADII))


def test_stoichiometries_and_their_balanced_order():
    formulas = stoichiometries(RADII, 10)
    assert len(set(formulas)) == 13 * 12 * 11 // 6 - 1
    first = balanced_order(crystal_seeds(stoichiometries(RADII, 4)), np.random.default_rng(0))[:70]
    assert set(Counter(tuple(s for s, _ in seed.formula) for seed in first).values()) == {10}


def test_every_element_has_a_radius_and_gives_a_crystal():
    radii = hard_radii(chemical_symbols[1:])
    assert {symbol: radii[symbol] for symbol in RADII} == RADII
    for symbol in radii:
        (atoms,) = random_crystals([symbol], 1, groups=[221])
        assert 0.6 <= 2 * radii[symbol] <= atoms.cell[0, 0]


@pytest.mark.parametrize(
    ("elements", "options", "message"),
    [
        ("Mg Xx", {}, "not a chemical element"),
        ("", {}, "at least one element"),
        ("Mg", {"max_atoms": 0}, "1 to 100 atoms"),
        ("Mg", {"radii": {"Mg": float("nan")}}, "radius of Mg"),
        ("Mg", {"groups": [231]}, "1 to 230"),
        ("Mg", {"seed": -1}, "seed"),
        ("H He Li Be B C N O F", {"max_atoms": 100}, "formulas"),
    ],
)
def test_bad_settings_are_refused_at_the_call(elements, options, message):
    with pytest.raises(InputError, match=message):
        random_crystals(elements, **options)


def test_a_cut_breaks_bonds_at_two_faces_and_squeezes_none():
    crystal, rng, outer = bulk("Al", a=4.05), np.random.default_rng(0), set()
    for _ in range(30):
        slab = cleaved(crystal, 5, rng)
        atoms, distances = neighbor_list("id", slab, 3.0)
        assert len(slab) <= 5 and distances == pytest.approx(4.05 / 2**0.5)
        neighbours = np.bincount(atoms)
        assert neighbours.tolist() == neighbours[::-1].tolist()
        outer.add(int(neighbours[0]))
    assert outer == {7, 8, 9}  # (110), (100) and (111)
