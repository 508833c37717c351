import numpy as np
import pytest
from ase.build import bulk, make_supercell
from ase.spacegroup import crystal

from hullward.crystals import get_prototype
from hullward.crystals.orbits import made_symmetric, space_group_of
from hullward.crystals.prototypes.first_geometry import first_geometry
from hullward.crystals.random.filters import hard_radii
from hullward.crystals.symmetry import primitive
from hullward.errors import InputError
from hullward.screening.search import distortions
from hullward.screening.search.forms import Forms
from hullward.screening.search.library import fillings, library, prototype_names
from hullward.screening.search.loop import Search
from hullward.screening.search.ranking import rank_forms
from hullward.screening.search.relaxers import KernelRelaxer
from hullward.screening.search.starts import random_start
from hullward.screening.search.target import Target


@pytest.mark.parametrize(
    ("text", "max_atoms", "message"),
    [
        ("Mg149Al", None, "150 atoms, and the limit is 60"),
        ("Mg17Al12", 20, "the limit is 20"),
        ("Li-Na-K-Rb-Cs", None, "2 to 4"),
        ("Fe0.95O", None, "whole numbers"),
        ("NaCl", 61, "1 to 60"),
    ],
)
def test_targets_past_the_limits_are_refused(text, max_atoms, message):
    with pytest.raises(InputError, match=message):
        Target.parse(text, max_atoms)


def test_a_target_is_the_same_however_it_is_spelled():
    assert Target.parse("Ti2O4") == Target.parse("O2Ti") == Target.parse(Target.parse("TiO2").name)
    assert Target.parse("Li–Al") == Target.parse("Al-Li")
    assert Target.parse("TiO2", 10).cells() == [(2, 1), (4, 2), (6, 3)]


def test_random_starts_are_counted_by_their_primitive_cell():
    rng, groups = np.random.default_rng(0), set()
    for _ in range(150):
        atoms = random_start([12, 20], (4, 2), 25.0, hard_radii(["Mg", "Ca"]), rng)
        assert atoms.get_chemical_formula() == "Ca2Mg4" and 6 % len(primitive(atoms)) == 0
        groups.add(space_group_of(atoms)[1][0])
    assert groups >= set("PCIFR")


def test_the_frame_of_manganese_makes_the_gamma_phase():
    (frame,) = (frame for frame in library() if "A_cI58" in frame.name)
    ways, substitutions = fillings(frame, (12, 17))
    assert np.bincount(ways[0]).tolist() == [12, 17] and len(ways) == 2 and not substitutions.any()


def test_prototypes_are_named_whatever_their_elements():
    names = prototype_names([bulk("KBr", "rocksalt", 6.6, cubic=True), bulk("GaN", "wurtzite", 3.2, c=5.2)])
    assert "B1 " in names[0] and "B4 " in names[1]


def test_forms_of_one_energy_are_told_apart_by_their_neighbours():
    forms, salt = Forms([17, 11]), bulk("NaCl", "rocksalt", 5.6)
    turned = make_supercell(salt, [[2, 0, 0], [1, 1, 0], [0, 0, 1]])
    turned.rotate(30, "x", rotate_cell=True)
    turned.rattle(0.004)
    for atoms in turned, salt, bulk("NaCl", "zincblende", 5.6):
        forms.add(atoms, -3.0, "random", 0)
    assert [(len(form.atoms), form.hits.total()) for form in forms[1, 1]] == [(2, 2), (2, 1)]


def test_a_distortion_lowers_the_symmetry_and_keeps_the_composition():
    rng = np.random.default_rng(0)
    cubic = crystal(
        "SrTiO", [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)], spacegroup=221, cellpar=[3.9] * 3 + [90] * 3
    )
    made = [distortions.distorted(cubic, 20, rng) for _ in range(30)]
    made += [distortions.exchanged(cubic, 20, [], rng) for _ in range(10)]
    assert {atoms.get_chemical_formula(empirical=True) for atoms in made} == {"O3SrTi"}
    assert max(map(len, made)) == 20
    assert 1 < np.median([len(made_symmetric(atoms)[1].rotations) for atoms in made]) < 48


def test_an_ordering_holds_the_atoms_asked_for_and_is_mostly_symmetric():
    rng = np.random.default_rng(0)
    made = [distortions.ordering(np.array([3] * 9 + [13] * 4), rng) for _ in range(12)]
    assert {atoms.get_chemical_formula() for atoms in made} == {"Al4Li9"}
    assert np.median([len(made_symmetric(atoms)[1].rotations) for atoms in made]) >= 2


def test_soft_modes_lead_from_cubic_cryolite_downhill(foundation):
    cubic = first_geometry(get_prototype("elpasolite"), ("Na", "Al", "K", "F"))
    cubic.symbols[cubic.symbols == "K"] = "Na"
    start, relaxer = foundation.run(cubic, "full"), KernelRelaxer(foundation)
    modes = distortions.soft_modes(start.atoms, relaxer.forces, 20)
    assert modes.lowest < -1
    for end in relaxer.relax(modes.starts, lambda atoms: np.inf):
        assert end.energy / len(end.atoms) < start.energy / 10 - 0.005
    assert distortions.soft_modes(foundation.run(bulk("Al"), "full").atoms, relaxer.forces, 20).starts == []


def test_a_search_is_the_same_on_any_threads_and_after_a_restore(foundation):
    whole, first, second = (Search(Target.parse("Mg-Ca", 6), seed=1, hints=[(1, 2)]) for _ in range(3))
    for _ in range(2):
        whole.run_round(KernelRelaxer(foundation, 1), 120)
    first.run_round(KernelRelaxer(foundation, 2), 120)
    second.restore(first.to_arrays())
    second.run_round(KernelRelaxer(foundation, 3), 120)
    for name, array in whole.to_arrays().items():
        np.testing.assert_array_equal(second.to_arrays()[name], array, name)
    (laves,) = (form for form in whole.lowest() if form.atoms.get_chemical_formula() == "Ca2Mg4")
    assert space_group_of(laves.atoms)[0] == 227


def test_a_pupil_spares_the_engine_and_decides_no_energy(foundation):
    class Counting(KernelRelaxer):
        def relax(self, starts, ceiling):
            self.asked = len(starts)
            return super().relax(starts, ceiling)

    first, second, relaxer = (
        *(Search(Target.parse("MgO", 4), teach=True) for _ in range(2)),
        Counting(foundation),
    )
    first.run_round(relaxer, 110)
    second.restore(first.to_arrays())
    assert second.pupil.error == first.pupil.error < 0.1
    second.run_round(relaxer, 60)
    assert 0 < relaxer.asked < 45
    (lowest,) = second.lowest()
    assert space_group_of(lowest.atoms)[0] == 225 and lowest.hits.total() > first.lowest()[0].hits.total()
    assert lowest.energy == pytest.approx(foundation.run(lowest.atoms).energy / 2, abs=1e-4)


def test_radioactive_elements_have_phonons(foundation):
    salt = foundation.run(bulk("PuN", "rocksalt", 4.95), "full").atoms
    assert distortions.soft_modes(salt, KernelRelaxer(foundation).forces, 2).lowest > 1


def test_dft_decides_the_order_and_a_form_that_its_own_rivals_undercut_is_not_new():
    def form(name, formula, height):
        return {
            "structure": name,
            "formula": formula,
            "e_above_own_hull": height,
            "times_found": 1,
            "found_by": [],
        }

    def verdicts(**energies):
        return {name: {"name": name, "e_form": e, "status": "below hull"} for name, e in energies.items()}

    forms = [
        form("a", "AlCa", 0.0),
        form("b", "AlCa", 0.01),
        form("c", "AlCa", 0.02),
        form("d", "Al3Ca2", 0.004),
    ]
    rows = rank_forms(forms, verdicts(a=-0.3, b=-0.29, c=-0.28, d=-0.3), verdicts(a=-0.25, b=-0.26))
    assert [(row["name"], row["rank"], row["new"]) for row in rows] == [
        ("b", 1, True), ("a", 2, False), ("c", 3, False), ("d", 1, False)
    ]  # fmt: skip
    assert [row["e_above_lowest"] for row in rows] == pytest.approx([0, 0.01, 0.02, 0])
