import numpy as np
import pytest

from hullward.crystals import get_prototype
from hullward.crystals.formulas import parse_elements
from hullward.crystals.prototypes import spaces
from hullward.screening import rounds
from hullward.screening.chances import estimate_prior, stable_probability

ELPASOLITE = get_prototype("elpasolite")
METALS = parse_elements("Li Na K Rb Cs Mg Ca Sr Ba Sc Y La Al Ga In Zn Cd Ti")
AXES = [METALS] * 3 + [["F", "Cl"]]


@pytest.fixture(scope="module")
def made_up():
    """Distances that are low where a crystal is neutral and its C is large."""
    from ase.data import atomic_numbers, covalent_radii
    from pymatgen.core import Element

    a, b, c = (spaces.along(AXES, s, lambda e: max(Element(e).common_oxidation_states)) for s in range(3))
    radius = spaces.along(AXES, 2, lambda symbol: covalent_radii[atomic_numbers[symbol]])
    return 0.1 * np.abs(a + b + 2 * c - 6) + 0.1 * (2.3 - radius) + np.array([0.0, 0.02])


def started(distances, **options):
    wanted = spaces.one_per_crystal(ELPASOLITE, AXES, distances)
    return rounds.Rounds(ELPASOLITE, AXES, 0 * distances, wanted, ~wanted & False, 2500, **options)


def test_rounds_find_nearly_all_stable_crystals_in_a_small_part_of_the_space(made_up):
    search = started(made_up)
    for batch in search.batches():
        search.record(batch, made_up.flat[batch], made_up.flat[batch])
    stable = (search.wanted & (made_up <= 0)).sum()
    assert len(set(search.tried)) == len(search.tried) < search.wanted.sum() / 4
    assert len(search.finds) >= 0.95 * stable > 20


def test_a_larger_budget_begins_with_the_crystals_of_a_smaller_one(made_up):
    def tried(budget):
        search = started(made_up, seed=3)
        for batch in search.batches(budget):
            search.record(batch, made_up.flat[batch], made_up.flat[batch])
        return search.tried.tolist()

    fewer, more = tried(250), tried(300)
    assert (len(fewer), len(more), more[:250]) == (250, 300, fewer)


def test_crystals_too_high_to_be_distorted_get_the_usual_gain():
    ideal, lowest = np.array([0.1, 0.4, 0.45, 0.9]), np.array([0.1, 0.1, 0.15, 0.9])
    assert rounds.after_distortions(ELPASOLITE, ideal, lowest) == pytest.approx([0.1, 0.1, 0.15, 0.6])


def test_the_prior_removes_most_of_the_false_hope_among_the_best_of_many():
    rng = np.random.default_rng(0)
    # Half of each error is what the model cannot know, and half is its own noise.
    expected, deviations = rng.gamma(6, 0.1, 400_000) - 0.08, rng.uniform(0.04, 0.08, 400_000)
    true, predicted = expected + deviations * rng.normal(size=(2, len(expected))) / np.sqrt(2)
    near = np.flatnonzero(predicted < 0.05)

    def excess(prior):
        chances = stable_probability(predicted[near], deviations[near], prior)
        best = chances.argsort()[-300:]
        return chances[best].mean() - np.mean(true[near][best] < 0)

    assert abs(excess(estimate_prior(predicted))) < excess(None) / 2


def test_once_the_list_is_full_only_lower_crystals_are_sought(made_up):
    search = started(made_up, max_hull=0.1)
    search.top = 10
    for batch in search.batches(450):
        search.record(batch, made_up.flat[batch], made_up.flat[batch])
    assert len(search.finds) > 10
    assert search.lowest[search.finds[:10]] == pytest.approx(np.sort(made_up[search.wanted])[:10], abs=0.01)
