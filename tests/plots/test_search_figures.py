import pytest

from hullward.plots.hull import hull_figure
from hullward.plots.search import mark_new
from hullward.thermo import Hull
from hullward.thermo.sections import Section


@pytest.mark.parametrize("elements", ["Al Ca", "Al Ca Mg", "Al Ca Li Mg"])
def test_new_phases_are_named_on_the_hull(elements):
    known, own = (
        Section(Hull(p), elements.split()) for p in ({"CaAl2": -0.3}, {"CaAl2": -0.3, "Ca2Al": -0.25})
    )
    figure = hull_figure(known, own, "a potential")
    mark_new(figure, own, {"Ca2Al"})
    assert [text.get_text() for text in figure.axes[0].texts if "new" in text.get_text()] == ["Ca₂Al, new"]
