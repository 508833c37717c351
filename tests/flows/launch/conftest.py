import itertools
import os

import numpy as np
import pytest

from hullward.crystals import get_prototype
from hullward.thermo import bundled_reference


@pytest.fixture(autouse=True)
def environment():
    """A worker pins its settings in the environment."""
    before = set(os.environ)
    yield
    for name in set(os.environ) - before:
        del os.environ[name]


@pytest.fixture
def campaign_file(tmp_path):
    """Writes a campaign that replays made-up energies, in which lithium on A or B lies below the hull."""
    prototype, hull = get_prototype("elpasolite"), bundled_reference().hull
    rows = []
    for a, b, c in itertools.permutations(["Li", "Na", "K", "Mg", "Al"], 3):
        for sites in ((a, b, c, "F"), (a, b, c, "Cl")):
            if sites == prototype.canonical(sites):
                energy = hull.decompose(prototype.amounts(sites)).energy + (-0.05 if a == "Li" else 0.3)
                rows.append(f"{prototype.formula(sites)},{np.round(energy, 4)}\n")
    (tmp_path / "table.csv").write_text("formula,e_form\n" + "".join(rows))

    def write(budget="labels = 12\nbatch = 6", screen=""):
        (tmp_path / "campaign.toml").write_text(
            'name = "halides"\nelements = "Li Na K Mg Al"\n'
            '[screen]\nreplay = "table.csv"\nscale = "mp-2019"\nsites.D = ["F", '
            f'"Cl"]\n{screen}\n[budget]\n{budget}\n'
        )
        return tmp_path / "campaign.toml"

    return write
