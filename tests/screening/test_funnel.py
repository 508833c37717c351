import numpy as np

from hullward.crystals import get_prototype
from hullward.crystals.prototypes import spaces
from hullward.screening import funnel, proposals
from hullward.screening.training import TrainingSet

AXES = [["Li", "Na", "K"], ["F"], ["Cl"]]
NONE = (np.empty((0, 3), dtype="U2"), np.empty(0))


def passed(distances):
    predicted = np.array(distances).reshape(3, 1, 1) - 1
    training = TrainingSet("", get_prototype("perovskite"), "", *NONE)
    flat = np.zeros((3, 1, 1))
    return funnel.run_funnel(training, AXES, predicted, flat, flat - 1, NONE, {"Li", "Na", "K", "F", "Cl"})


def test_probability_prefers_the_uncertain_above_the_hull_and_the_certain_below():
    std = {"Li": 0.02, "Na": 0.3, "K": 0.1}

    def ranked(distances):
        result = passed(distances)
        order, *_ = funnel.rank_by_probability(
            result,
            result.ranked,
            3,
            np.ones((3, 1, 1)),
            lambda sites: np.array([std[s] for s in sites[:, 0]]),
        )
        return list(spaces.fillings(AXES, order)[:, 0])

    assert ranked([0.05, 0.06, 0.055]) == ["Na", "K", "Li"]
    assert ranked([-0.05, -0.06, -0.055]) == ["Li", "K", "Na"]


def test_a_batch_skips_the_twin_of_its_first_pick():
    covariance = np.array([[1, 0.95, 0], [0.95, 1, 0], [0, 0, 1]]) * 0.01
    assert proposals.diverse_batch(np.array([0.9, 0.8, 0.4]), covariance, 5) == [0, 2, 1]


def test_a_crystal_that_only_rounding_puts_below_the_hull_is_no_find():
    assert passed([-1e-9, 0.0, -1e-3]).counts["n_below_hull"] == 1
