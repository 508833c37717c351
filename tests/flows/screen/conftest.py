import itertools

import numpy as np
import pandas as pd
import pytest

from hullward.crystals import get_prototype
from hullward.thermo import bundled_reference, conversion

ELEMENTS = ["Li", "Na", "K", "Al", "Fe", "F", "Cl", "Ar"]


@pytest.fixture(scope="session")
def made_up(tmp_path_factory):
    """A table of made-up energies that scatter about the real hull, and its file."""
    prototype, rng = get_prototype("elpasolite"), np.random.default_rng(0)
    crystals = sorted({prototype.canonical(sites) for sites in itertools.permutations(ELEMENTS, 4)})
    rows = []
    for index in rng.choice(len(crystals), 120, replace=False):
        sites = crystals[index]
        hull = bundled_reference().hull.decompose(prototype.amounts(sites)).energy
        shift = np.nan_to_num(conversion("pbe", "mp-2019").of_sites(prototype, sites))
        rows.append((*sites, prototype.formula(sites), round(hull - shift + rng.normal(0.1, 0.1), 4)))
    table = pd.DataFrame(rows, columns=[*"ABCD", "formula", "e_form"])
    file = tmp_path_factory.mktemp("labels") / "made up.csv"
    table[["formula", "e_form"]].to_csv(file, index=False)
    return table, file
