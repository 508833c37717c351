import itertools

import numpy as np

from hullward.crystals import get_prototype
from hullward.screening.guided import Floor, fit_guided
from hullward.screening.training import TrainingSet
from hullward.surrogate import SiteGP
from hullward.thermo import bundled_reference


def test_the_hull_becomes_the_baseline_only_of_labels_that_follow_it():
    prototype, reference = get_prototype("elpasolite"), bundled_reference()
    every = np.array(list(itertools.permutations(["Li", "Mg", "Al", "Si", "O", "F", "S"], 4)))
    sites, others = np.split(np.random.default_rng(0).permutation(every)[:60], [40])
    floor = Floor(prototype, reference, "mp-2019")

    def fitted(energies):
        training = TrainingSet("", prototype, "mp-2019", sites, energies)
        return fit_guided(lambda: SiteGP(members=1, steps=10), training, reference)

    model = fitted(floor.at(sites) + 0.2)
    np.testing.assert_allclose(model.predict(others), floor.at(others) + 0.2, atol=0.01)
    np.testing.assert_allclose(
        model.predict_all([[s] for s in others[0]]).item(), model.predict(others)[0], atol=1e-4
    )
    assert fitted(0.1 * (sites[:, 3] == "F")).floor is None
