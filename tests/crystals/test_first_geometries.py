import csv

import numpy as np
import pytest

from hullward.crystals import get_prototype
from hullward.crystals.checks import check_structure
from hullward.crystals.formulas import ATOMIC_NUMBERS, parse_elements
from hullward.crystals.ground_states import ground_state
from hullward.crystals.prototypes.first_geometry import (
    elpasolite,
    elpasolite_parameters,
    first_geometry,
    other_side,
)
from hullward.crystals.prototypes.prototype import NAMED
from hullward.db.structures import structure_id
from hullward.errors import InputError

ELPASOLITE = get_prototype("elpasolite")
MAIN_GROUP = parse_elements(
    "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Ga Ge As Se Br Kr Rb Sr In Sn Sb Te I Xe Cs Ba "
    "Tl Pb Bi"
)


def test_first_geometries_are_near_the_materials_projects(shared):
    with (shared / "materials-project/elpasolite-geometries.csv").open() as file:
        rows = list(csv.DictReader(file))
    ours = np.array([elpasolite_parameters(first_geometry(ELPASOLITE, [r[s] for s in "ABCD"])) for r in rows])
    theirs = np.array([(float(row["a"]), float(row["x"])) for row in rows])
    assert np.abs(ours[:, 0] / theirs[:, 0] - 1).mean() < 0.03
    assert np.abs(ours[:, 1] - theirs[:, 1]).mean() < 0.012


@pytest.mark.parametrize("prototype", NAMED.values(), ids=NAMED)
def test_any_elements_get_a_sound_first_geometry(prototype):
    elements = np.random.default_rng(0).permutation(list(ATOMIC_NUMBERS)[:86]).tolist()
    size = len(prototype.counts)
    for start in range(0, len(elements) - size, size):
        atoms = first_geometry(prototype, elements[start : start + size])
        check_structure(atoms, str(atoms.symbols))
        assert 3 < atoms.get_volume() / len(atoms) < 200


def test_the_other_side_is_tried_only_where_d_has_room():
    tight = elpasolite(ELPASOLITE, ["Na", "Al", "K", "F"], 8.23, 0.277)
    assert other_side(ELPASOLITE, tight) is None
    assert elpasolite_parameters(other_side(ELPASOLITE, tight, always=True))[1] < 0.25
    loose = elpasolite(ELPASOLITE, ["Al", "Ga", "Cs", "F"], 9.6, 0.195)
    assert elpasolite_parameters(other_side(ELPASOLITE, loose))[1] > 0.25


def test_every_element_of_the_papers_has_a_ground_state():
    for symbol in MAIN_GROUP:
        atoms = ground_state(symbol).atoms
        check_structure(atoms, symbol)
        assert set(atoms.symbols) == {symbol}
        assert atoms.get_initial_magnetic_moments().sum() == (2 if symbol == "O" else 0)
    assert ground_state("S").atoms.get_angle(0, 1, 2) == pytest.approx(109, abs=1)
    assert ground_state("Fe").atoms.get_initial_magnetic_moments().sum() > 2
    assert ground_state("Cr").name.startswith("antiferromagnetic")


@pytest.mark.parametrize("symbol", ["Am"])
def test_an_element_with_no_ground_state_is_refused(symbol):
    with pytest.raises(InputError, match=f"no reference state for {symbol}"):
        ground_state(symbol)


@pytest.mark.parametrize(
    ("prototype", "elements", "identity"),
    [
        ("elpasolite", "Na Al K F", "7434a46b1ed965c3f36e7605e1212eed"),
        ("elpasolite", "N F Al Ca", "985f982b968b9325bcfddfd511d9b726"),
        ("elpasolite", "Ag Bi Cs Br", "551c7f6fe689796924b7ad1f0dfff0f4"),
        ("elpasolite", "H Xe Ba Te", "542a8bca7168c558475ac3c05b26a3d7"),
        ("ThCr2Si2", "Ba Fe As", "391b3b0be4387032a3286d91bc869dc1"),
        ("perovskite", "Sr Ti O", "ca857b269a90273d233cf61777c8a813"),
        ("fluorite", "Si Mg", "293c24439d6baff9d797677353c14355"),
        ("heusler", "Ti Al Ni", "60367b41d85d7a8bf32e0c18fc99ab43"),
    ],
)
def test_first_geometries_keep_the_ids_that_stored_relaxations_start_from(prototype, elements, identity):
    assert structure_id(first_geometry(get_prototype(prototype), elements.split())) == identity
