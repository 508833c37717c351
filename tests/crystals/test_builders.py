import importlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.neighborlist import neighbor_list

from hullward.assyst.recipe import Recipe
from hullward.crystals import cells
from hullward.crystals.defects.planar import surfaces, tilt_boundaries, twist_boundaries
from hullward.crystals.defects.point import interstitial_sites, point_defects
from hullward.crystals.random.filters import GeometryFilter, LabelFilter, dimer_curves, dimer_limits
from hullward.crystals.symmetry import symmetry

ANYTHING = GeometryFilter({"Cu": 0.01}, max_aspect=1e3, max_volume=1e9)


@pytest.fixture
def solutions():
    pytest.importorskip("icet")
    return importlib.import_module("hullward.crystals.defects.solutions")


def copies(atoms, step, allowed=ANYTHING, **settings):
    rejected = Counter()
    return list(
        replace(Recipe.of("Cu").perturbations, **settings).of(
            atoms, step, allowed, np.random.default_rng(0), rejected
        )
    ), rejected


def strains(atoms, frames):
    return np.array([np.linalg.solve(atoms.cell.array, frame.cell.array) - np.eye(3) for frame in frames])


def test_rattles_have_the_papers_noise_and_strains():
    atoms = bulk("Cu", cubic=True)
    frames, _ = copies(atoms, "rattle", rattles=300)
    largest = np.abs(strains(atoms, frames)).max(axis=0)
    assert largest == pytest.approx(0.005 + 0.045 * np.eye(3), rel=0.05)
    moves = [frame.positions - atoms.get_scaled_positions() @ frame.cell.array for frame in frames]
    assert np.std(moves) == pytest.approx(0.25, rel=0.05)
    assert not copies(bulk("Cu"), "rattle")[0]


def test_seven_stretches_in_ten_are_mostly_diagonal_even_when_many_are_rejected():
    atoms = bulk("Cu")
    frames, rejected = copies(atoms, "stretch", GeometryFilter({"Cu": 1.0}), stretches=1000)
    found = np.abs(strains(atoms, frames))
    diagonal, shear = found[:, range(3), range(3)].max(axis=1), found[:, [0, 0, 1], [1, 2, 2]].max(axis=1)
    assert (diagonal > 0.05).mean() == pytest.approx(0.7, abs=0.04)
    assert (np.minimum(diagonal, shear) <= 0.05).all()
    assert (diagonal.max(), shear.max()) == pytest.approx((0.8, 0.2), rel=0.02)
    assert rejected["pair distance"] > 100 and min(map(cells.bond_length, frames[:40])) >= 2


def test_each_filter_names_its_reason():
    allowed = GeometryFilter({"Al": 0.95, "Ca": 1.15})

    def pair(distance, cell=(5, 5, 5)):
        return Atoms("AlCa", [(0, 0, 0.1), (0, 0, 0.1 - distance)], cell=cell, pbc=True)

    assert [allowed.fault(pair(d)) for d in (2.11, 2.09)] == [None, "pair distance"]
    assert allowed.fault(pair(3, (2.29, 5, 6))) == "pair distance"
    assert allowed.fault(pair(3, (3, 3, 18.1))) == "aspect ratio"
    assert allowed.fault(pair(3, (9, 9, 9))) == "volume"
    limits, forces = LabelFilter(5, 2, {"Al": -500.0}), np.array([[3, 3, 2.6], [0, 0, 0]])
    assert limits.fault(["Al"] * 2, -996.1, forces) is None
    assert limits.fault(["Al"] * 2, -995.9, forces) == "energy"
    assert limits.fault(["Al"] * 2, -996.1, 1.01 * forces) == "force"


def test_limits_come_from_the_dimers_and_never_fall_to_nothing():
    def limits(radii):
        curves = list(dimer_curves(radii).values())
        for atoms in (atoms for curve in curves for atoms in curve):
            atoms.calc = LennardJones(sigma=2.0, epsilon=1.0, rc=6)
        return dimer_limits(curves)

    def energy(r):
        return 4 * ((2 / r) ** 12 - (2 / r) ** 6)

    assert limits({"Al": 0.9, "Ca": 1.0}) == pytest.approx((12.0, energy(1.8) - energy(2.25)))
    assert limits({"Al": 1.3}) == (3.0, 2.0)


@pytest.mark.parametrize(
    ("lattice", "tetrahedral", "octahedral"),
    [("fcc", (3 / 8) ** 0.5, 0.5**0.5), ("hcp", (3 / 8) ** 0.5, 0.5**0.5), ("bcc", (5 / 12) ** 0.5, 3**-0.5)],
)
def test_the_textbook_holes_are_found(lattice, tetrahedral, octahedral):
    host = cells.elemental("Cu", lattice, 12)
    sites = interstitial_sites(host)
    for kind, ratio in (("tetrahedral", tetrahedral), ("octahedral", octahedral)):
        (centre,) = sites[kind]
        filled = host + Atoms("H", [centre])
        assert cells.bond_length(filled) == pytest.approx(ratio * cells.bond_length(host))


def test_a_compound_gets_each_distinct_defect_once():
    host = Atoms(
        "AuCu3", scaled_positions=bulk("Cu", cubic=True).get_scaled_positions(), cell=[3.75] * 3, pbc=True
    )
    perfect = cells.supercell(host, 10, 40)
    defects = list(point_defects(host, perfect, ["Au", "Cu"]))
    formulas = Counter((d.kind, d.atoms.get_chemical_formula()) for d in defects)
    assert formulas == {
        ("vacancy", "Au7Cu24"): 1,
        ("vacancy", "Au8Cu23"): 1,
        ("antisite", "Au7Cu25"): 1,
        ("antisite", "Au9Cu23"): 1,
        ("interstitial", "Au9Cu24"): 3,
        ("interstitial", "Au8Cu25"): 3,
    }
    assert min(cells.bond_length(defect.atoms) for defect in defects) > 1.9
    assert cells.supercell(host, 10, 3) is None and len(cells.supercell(host, 10, 10**4)) == 108


def interface_energy(atoms, host):
    atoms.calc, host.calc = EMT(), EMT()
    excess = atoms.get_potential_energy() - len(atoms) * host.get_potential_energy() / len(host)
    return excess / (2 * atoms.cell.area(2))


def test_surfaces_agree_with_ases_and_a_solute_sits_on_top():
    host = bulk("Cu", a=3.59)
    slabs = {slab.name: slab for slab in surfaces(host, 2)}
    assert set(slabs) == {"(100)", "(110)", "(111)", "(210)", "(211)", "(221)"}
    theirs = fcc111("Cu", (1, 1, 6), a=3.59, vacuum=6, periodic=True)
    assert interface_energy(slabs["(111)"].atoms, host) == pytest.approx(
        interface_energy(theirs, host), rel=1e-3
    )
    covered = slabs["(211)"].segregated("Au").atoms
    assert covered.symbols.count("Au") == 1 and covered.symbols[covered.positions[:, 2].argmax()] == "Au"


def test_boundaries_are_dense_and_the_coherent_twin_keeps_twelve_neighbours():
    host = bulk("Cu", a=3.59)
    (twin,) = tilt_boundaries(host, 1)
    assert set(np.bincount(neighbor_list("i", twin.atoms, 2.6))) == {12}
    assert symmetry(twin.atoms).number in (187, 194)
    hcp = cells.elemental("Cu", "hcp", 11.6)
    boundaries = [*tilt_boundaries(hcp, 1), *twist_boundaries(hcp)]
    assert {"(10-11) tilt", "Σ7 (0001) twist"} <= {boundary.name for boundary in boundaries}
    for boundary in boundaries:
        assert cells.bond_length(boundary.atoms) >= 0.7 * cells.bond_length(hcp)
        assert 11.5 < boundary.atoms.get_volume() / len(boundary.atoms) < 13
        assert 0.005 < interface_energy(boundary.atoms, hcp) < 0.15


@pytest.mark.parametrize(("lattice", "neighbours"), [("fcc", 12), ("hcp", 12), ("bcc", 8)])
def test_an_sqs_has_the_pairs_of_a_random_alloy(solutions, lattice, neighbours):
    atoms = solutions.sqs(lattice, {"Mg": 24, "Al": 8}, 21.0)
    assert atoms.get_chemical_formula() == "Al8Mg24" and atoms.get_volume() == pytest.approx(32 * 21)
    i, j = neighbor_list("ij", atoms, 1.05 * cells.bond_length(atoms))
    assert len(i) == 32 * neighbours
    assert (atoms.numbers[i] != atoms.numbers[j]).mean() == pytest.approx(2 * 0.25 * 0.75, abs=0.006)


def test_compositions_cover_the_edges_and_the_inside(solutions):
    found = list(solutions.compositions(["Al", "Ca", "Mg"], 32, 8))
    assert Counter(map(len, found)) == {2: 21, 3: 21} and {sum(counts.values()) for counts in found} == {32}
