"""A screening campaign's rounds, replayed from a table."""

import itertools

import pandas as pd
import pytest

from hullward.crystals import get_prototype
from hullward.db import screens
from hullward.db.references import add_reference
from hullward.errors import InputError
from hullward.flows.campaigns.loop import make_loop
from hullward.flows.campaigns.settings import CampaignSettings
from hullward.thermo.references import ReferenceTable

ELEMENTS = ["Al", "Ni", "Cu", "Au"]


def test_a_model_that_likes_no_crystal_does_not_end_the_campaign_nor_become_the_last_screen(db, tmp_path):
    add_reference(ReferenceTable("small", "pbe", "made up", {"AlCu": -0.1, "NiAu3": -0.1}), [])
    crystals = sorted({get_prototype("elpasolite").canonical(s) for s in itertools.permutations(ELEMENTS)})
    rows = [(*sites, 1 + 0.01 * index) for index, sites in enumerate(crystals)]
    pd.DataFrame(rows, columns=[*"ABCD", "e_form"]).to_csv(tmp_path / "all.csv", index=False)
    section = {"replay": str(tmp_path / "all.csv"), "scale": "pbe", "reference": "small"}
    settings = CampaignSettings(name="trial", elements=ELEMENTS, screen=section, budget={"labels": 99})
    loop = make_loop(settings, make_loop(settings, {}).freeze())
    labels, taken, sizes = [], set(), []
    for number in range(1, 5):
        plan = loop.plan(number, labels, taken, 5)
        assert taken.isdisjoint(plan.items)
        labels += [outcome.label for outcome in loop.label(plan.items, False)]
        taken |= set(plan.items)
        sizes.append(len(plan.items))
    assert sizes == [5, 5, 2, 0]
    assert screens.find_screen(plan.screen).counts.n_bound == 0
    with pytest.raises(InputError, match="no screen, apart from a campaign's"):
        screens.find_screen()
