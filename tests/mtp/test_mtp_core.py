import itertools

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.lj import LennardJones
from ase.calculators.singlepoint import SinglePointCalculator

from hullward.mtp import Loss, fit_mtp, generate_basis
from hullward.mtp.basis import with_pair_term
from hullward.mtp.fitting import core

DISTANCES = np.linspace(1.8, 0.9, 19)


def pushes(potential, first, second, host=None):
    """The force between two atoms at each of `DISTANCES`, alone or as neighbours in an fcc crystal."""
    frames, axis = [], np.array([0, 1, 1]) / 2**0.5
    for distance in DISTANCES:
        atoms = bulk(host, "fcc", a=3.9, cubic=True) * 2 if host else Atoms("HH", [[0, 0, 0], axis])
        atoms.symbols[:2] = [first, second]
        middle = atoms.positions[:2].mean(axis=0)
        atoms.positions[:2] = middle - distance / 2 * axis, middle + distance / 2 * axis
        frames.append(atoms)
    return np.array([(p.forces[1] - p.forces[0]) @ axis / 2 for p in potential.predict(frames)])


def test_every_pair_repels_alone_and_in_a_crystal(fitted):
    pairs = itertools.combinations_with_replacement(fitted.elements, 2)
    for pair, host in itertools.product(pairs, [None, "Al", "Cu"]):
        forces = pushes(fitted, *pair, host)
        assert forces.min() > 0, (pair, host)
        assert 10 < -np.trapezoid(forces, DISTANCES) < 1000  # eV: a wall, and no explosion


def test_a_pair_that_never_meets_in_the_training_set_repels(training):
    pure = [atoms for atoms in training if len(atoms.symbols.species()) == 1]
    potential = fit_mtp(pure, 6, 5.0, loss=Loss(), steps=3, holdout=0, grades=None)
    assert potential.elements == ("Al", "Cu")
    assert pushes(potential, "Al", "Cu").min() > 0


def test_functions_that_run_away_are_tamed(training, monkeypatch, caplog):
    monkeypatch.setattr(core, "_STIFFNESS", 1e-4)
    with caplog.at_level("INFO", "hullward"):
        potential = fit_mtp(training[:60], 10, 5.0, loss=Loss(), steps=8, holdout=0, grades=None)
    assert "Strengthening" in caplog.text
    for pair in itertools.combinations_with_replacement(potential.elements, 2):
        assert 0 < pushes(potential, *pair, "Cu").min() < 14.4 * 29**2 / 1.8**2  # the bare nuclei


def test_a_steep_repulsion_in_the_labels_is_not_taken_for_a_runaway():
    rng, frames = np.random.default_rng(0), []
    for a in np.linspace(2.3, 4.0, 20):
        frames.append(bulk("Cu", a=a, cubic=True))
        frames[-1].rattle(0.08, rng=rng)
        frames[-1].calc = LennardJones(sigma=2.3, epsilon=0.05, rc=4.0, smooth=True)
        frames[-1].get_forces()
    options = {"loss": Loss(), "steps": 6, "holdout": 0, "grades": None}
    walled, bare = (fit_mtp(frames, 4, 4.0, wall=wall, **options).report.train for wall in (True, False))
    assert walled.rmse["force"] < 1.5 * bare.rmse["force"]


def test_a_correction_has_no_wall(training):
    frames = [atoms.copy() for atoms in training[:12]]
    for atoms in frames:
        atoms.calc = SinglePointCalculator(atoms, energy=0.1 * len(atoms), forces=0 * atoms.positions)
    potential = fit_mtp(frames, 6, 5.0, steps=0, wall=False, grades=None)
    assert np.abs(pushes(potential, "Al", "Cu")).max() < 1e-3


@pytest.mark.parametrize("level", [2, 6, 8, 16])
def test_the_pair_term_does_not_count_towards_the_level(level):
    plain, longer = generate_basis(level), with_pair_term(generate_basis(level))
    assert (plain.has_pair_term, longer.has_pair_term) == (False, True)
    assert plain.level == longer.level == level


def test_the_wall_is_the_stated_power_of_the_distance():
    walls = core.Core.of(("Cu",), np.array([[2.1]]), 5.0, 8)
    for r in (0.9, 1.6, 3.0):
        (found,) = walls.wall.predict([Atoms("Cu2", [[0, 0, 0], [0, 0, r]])])
        assert found.energy == pytest.approx(walls.heights[0, 0] * ((5 - r) / 4.1) ** (walls.size + 1))
