import numpy as np
import pytest
import spglib
from ase import Atoms
from ase.build import bulk, fcc100
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixScaled
from ase.filters import FrechetCellFilter
from ase.neighborlist import neighbor_list
from ase.optimize import BFGS

from hullward.crystals import get_prototype
from hullward.crystals.motions import symmetric_motions
from hullward.crystals.pairs import near_pairs
from hullward.crystals.prototypes.first_geometry import elpasolite
from hullward.crystals.symmetry import EXACT, operations
from hullward.engines import CalculationError, make_engine, relaxation
from hullward.engines.relaxation import _newton_step, _Secant


@pytest.fixture(scope="module")
def emt():
    return make_engine("ase", [], calculator="emt")


def crystal():
    return elpasolite(get_prototype("elpasolite"), ["Au", "Ni", "Ag", "Cu"], 8.9, 0.23)


def rattled():
    atoms = bulk("Cu", cubic=True, a=3.8)
    atoms.symbols[:2] = "Au"
    atoms.rattle(0.15, seed=1)
    atoms.set_cell(atoms.cell @ [[1.05, 0.04, 0], [0, 0.97, 0.03], [0, 0, 1.02]], scale_atoms=True)
    return atoms


def group(atoms):
    return spglib.get_symmetry_dataset((atoms.cell[:], atoms.get_scaled_positions(), atoms.numbers)).number


@pytest.mark.parametrize(
    ("atoms", "free"),
    [
        (crystal(), (1, 1)),
        (bulk("Cu", cubic=True) * 2, (1, 0)),
        (bulk("Mg"), (2, 0)),
        (bulk("AlN", "wurtzite", 3.1, u=0.38), (2, 2)),
        (rattled(), (6, 12)),
    ],
)
def test_free_parameters_are_those_of_the_space_group(atoms, free):
    strains, moves = symmetric_motions(atoms)
    assert (strains.shape[1], moves.shape[1]) == free
    assert np.allclose((moves.T @ moves).toarray(), np.eye(free[1]))


@pytest.mark.parametrize("symbol", ["Cu", "Mg", "Si", "Fe"])
@pytest.mark.parametrize("vacant", [[], [0], [0, 5]])
def test_large_cells_have_the_operations_that_spglib_finds_unaided(symbol, vacant):
    atoms = bulk(symbol) * (4, 4, 4 if len(bulk(symbol)) == 1 else 2)
    del atoms[vacant]
    atoms.rattle(EXACT / 20, seed=0)
    unaided = spglib.get_symmetry((atoms.cell[:], atoms.get_scaled_positions(), atoms.numbers), EXACT)
    assert sorted(operations(atoms)[0].tolist()) == sorted(unaided["rotations"].tolist())


@pytest.mark.parametrize("make", [crystal, rattled, lambda: bulk("Ni", "hcp", 2.7, covera=1.5)])
def test_finds_the_minimum_of_ases_optimiser_in_fewer_steps(emt, make):
    theirs = make()
    theirs.calc = EMT()
    optimiser = BFGS(FrechetCellFilter(theirs), logfile=None)
    optimiser.run(fmax=0.005)
    ours = emt.run(make(), "full")
    assert ours.energy / len(theirs) == pytest.approx(theirs.get_potential_energy() / len(theirs), abs=5e-4)
    assert len(ours.path) < optimiser.nsteps
    assert group(ours.atoms) >= group(make())


@pytest.mark.parametrize("cutoff", [2.8, 3.0, 7.0])
def test_near_pairs_are_those_of_ase(cutoff):
    atoms = rattled()
    atoms.set_cell([[1, 0, 0], [3, 1, 0], [-2, 1, 1]] @ atoms.cell.array)
    atoms = rattled() * 2 if cutoff < 3 else atoms
    first, second, vectors = near_pairs(atoms, cutoff)
    ours = sorted(np.column_stack([first, second, vectors]).round(6).tolist())
    assert ours == sorted(np.column_stack(neighbor_list("ijD", atoms, cutoff)).round(6).tolist())


def test_positions_keep_the_cell(emt):
    result = emt.run(rattled(), "positions")
    assert np.allclose(result.atoms.cell, rattled().cell)
    assert np.linalg.norm(result.forces, axis=1).max() <= emt.max_force


@pytest.mark.parametrize("seed", range(6))
def test_random_cells_far_from_any_minimum_converge(emt, seed):
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(3.2, 6, 3)) + rng.uniform(-0.7, 0.7, (3, 3))
    sites = np.array([(0, 0, 0), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]) + rng.uniform(
        -0.1, 0.1, (4, 3)
    )
    result = emt.run(Atoms("AlCuAuNi", cell=cell, scaled_positions=sites, pbc=True), "full")
    assert np.abs(result.stress).max() <= emt.max_stress
    assert result.energy < result.path[0].energy


def test_running_out_of_steps_is_a_failure():
    with pytest.raises(CalculationError, match=r"unconverged.*after 2 steps"):
        make_engine("ase", [], calculator="emt", max_steps=2).run(rattled(), "full")


def test_the_hessian_stays_positive_on_a_long_concave_slope():
    secants = [_Secant(np.array([0.1 + 0.001 * i]), np.array([-0.01]), 0.037) for i in range(40)]
    assert _newton_step(np.array([[3.7]]), secants, np.ones(1)).item() < -1e3


@pytest.mark.parametrize("make", [crystal, rattled, lambda: rattled() * (1, 2, 3)])
def test_a_sparse_hessian_takes_the_steps_of_a_dense_one(emt, monkeypatch, make):
    dense = emt.run(make(), "full")
    monkeypatch.setattr(relaxation, "_DENSE", 0)
    sparse = emt.run(make(), "full")
    assert len(sparse.path) == len(dense.path)
    assert sparse.atoms.positions == pytest.approx(dense.atoms.positions, abs=1e-3)


@pytest.mark.parametrize(
    "held", [FixAtoms([0, 1, 2, 3]), FixAtoms([9]), FixScaled([9, 10], [True, False, True])], ids=repr
)
def test_fixed_atoms_stay_and_the_others_reach_the_minimum_of_ases_optimiser(emt, held):
    slab = fcc100("Cu", (2, 2, 3), a=3.6, vacuum=5.0, periodic=True)
    slab.symbols[8] = "Au"
    slab.positions[9, 2] += 0.2
    slab.set_constraint(held)
    ours = emt.run(slab, "positions")
    theirs = slab.copy()
    theirs.calc = EMT()
    BFGS(theirs, logfile=None).run(fmax=0.002)
    assert ours.energy == pytest.approx(theirs.get_potential_energy(), abs=2e-3)
    axes = getattr(held, "mask", [True] * 3)
    assert ours.atoms.positions[held.index][:, axes] == pytest.approx(
        slab.positions[held.index][:, axes], abs=1e-12
    )
    assert ours.atoms.constraints
