import numpy as np

from hullward.crystals import get_prototype
from hullward.crystals.prototypes import spaces
from hullward.screening import funnel

AXES = [["Li", "Na", "K"], ["F"], ["Cl"]]


def passed(distances):
    predicted = np.array(distances).reshape(3, 1, 1) - 1
    labels = (np.empty((0, 3), dtype="U2"), np.empty(0))
    flat = np.zeros((3, 1, 1))
    return funnel.run_funnel(
        get_prototype("perovskite"), AXES, predicted, labels, flat, flat - 1, {"Li", "Na", "K", "F", "Cl"}
    )


def test_probability_prefers_the_uncertain_above_the_hull_and_the_certain_below():
    std = {"Li": 0.02, "Na": 0.3, "K": 0.1}

    def ranked(distances):
        result = passed(distances)
        order, _ = funnel.rank_by_probability(
            result, 3, np.ones((3, 1, 1)), lambda sites: np.array([std[s] for s in sites[:, 0]])
        )
        return list(spaces.fillings(AXES, order)[:, 0])

    assert ranked([0.05, 0.06, 0.055]) == ["Na", "K", "Li"]
    assert ranked([-0.05, -0.06, -0.055]) == ["Li", "K", "Na"]


def test_a_batch_skips_the_twin_of_its_first_pick():
    covariance = np.array([[1, 0.95, 0], [0.95, 1, 0], [0, 0, 1]]) * 0.01
    assert funnel.diverse_batch(np.array([0.9, 0.8, 0.4]), covariance, 5) == [0, 2, 1]
