import itertools

import numpy as np
import pandas as pd
import pytest
from pymatgen.core import Element

from hullward.crystals import get_prototype
from hullward.screening.oxidation import lptos
from hullward.screening.trends import analyse

ELPASOLITE = get_prototype("elpasolite")
AXES = [["Na", "Al", "N", "He"], ["Al", "Sr", "Na"], ["K", "S", "Sr"], ["F", "C", "S"]]


def test_lptos_is_the_best_of_all_combinations():
    def by_trial(sites):
        states = [Element(symbol).common_oxidation_states or (0,) for symbol in sites]
        return min(abs(np.dot(choice, (1, 1, 2, 6))) for choice in itertools.product(*states))

    assert lptos(ELPASOLITE, AXES).ravel().tolist() == [by_trial(sites) for sites in itertools.product(*AXES)]
    assert lptos(ELPASOLITE, [["Al"], ["Na"], ["K"], ["F"]]).item() == 0


def test_contributions_are_group_means():
    energies = np.random.default_rng(0).normal(size=tuple(map(len, AXES)))
    values, arrays = analyse(ELPASOLITE, AXES, energies)
    table = pd.DataFrame(itertools.product(*AXES), columns=list("ABCD")).assign(e=energies.ravel())
    table = table[table[list("ABCD")].nunique(axis=1) == 4]
    table["excess"] = table.e - table.e.mean()
    place = list(arrays["elements"]).index

    by_element = table.melt("excess", list("ABCD")).groupby("value").excess.mean().sort_values()
    assert values["element_order"] == list(by_element.index)
    assert arrays["element"][place("S")] == pytest.approx(by_element["S"])
    sodium, sulphur = table.A == "Na", table.C == "S"
    assert arrays["site"][2, place("S")] == pytest.approx(table.excess[sulphur].mean())
    pair = table.excess[sodium & sulphur].mean() - table.excess[sodium].mean() - table.excess[sulphur].mean()
    assert arrays["pair"][1, place("Na"), place("S")] == pytest.approx(pair)

    distinct = table.groupby([table[["A", "B"]].apply(frozenset, axis=1), "C", "D"], sort=False).e.min()
    np.testing.assert_array_equal(arrays["lowest_energy"], np.sort(distinct))
    assert arrays["lptos_histogram"].sum() == len(distinct)
    assert values["n_low"] == (distinct < -1).sum()
