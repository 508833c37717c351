import gzip
import itertools

import numpy as np
import pytest
import spglib
from ase.spacegroup import crystal
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Composition, Element, Structure
from pymatgen.core.structure_matcher import StructureMatcher
from pymatgen.io.ase import AseAtomsAdaptor

from hullward.crystals import get_prototype
from hullward.crystals.formulas import ATOMIC_NUMBERS, electronegativity, parse_formula, reduced_formula
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import NAMED, Prototype, like_counted
from hullward.db.structures import site_document
from hullward.errors import InputError

ELPASOLITE = get_prototype("elpasolite")
FILL = ["K", "Na", "Al", "F"]
symbols = st.sampled_from(list(ATOMIC_NUMBERS)[:94])


@given(st.dictionaries(symbols, st.integers(1, 40), min_size=1, max_size=6), st.integers(2, 5))
def test_formulas_agree_with_pymatgen(amounts, factor):
    first, *rest = (f"{symbol}{count}" for symbol, count in amounts.items())
    text = f"{''.join(rest)}({first}){factor}"
    assert parse_formula(text) == Composition(text).get_el_amt_dict()
    assert reduced_formula(amounts) == reduced_formula({s: n * factor for s, n in reversed(amounts.items())})


@pytest.mark.parametrize(
    "typed", ["AlNaK2F6", "K2NaAlF6", "F12 K4 Al2 Na2", "K₂Na[AlF₆]", "Al0.1Na0.1K0.2F0.6", "na-AL-K-F"]
)
def test_a_formula_is_assigned_however_it_is_typed(typed):
    assert ELPASOLITE.canonical(ELPASOLITE.assign(typed)) == ("Na", "Al", "K", "F")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("AlXxK2F6", "'Xx'"),
        ("NaCl", "does not fit"),
        ("Na2K2F6", "does not fit"),
        ("alnak2f6", "letter case"),
        ("", "not a chemical"),
        ("AlNaK2F6¹", "not a chemical"),
        ("Al2Na2K4F1 2", "not a chemical"),
    ],
)
def test_a_bad_formula_is_explained(typed, cause):
    with pytest.raises(InputError, match=cause):
        ELPASOLITE.assign(typed)


@given(st.sampled_from(list(NAMED.values())), st.lists(symbols, min_size=4, max_size=4, unique=True))
def test_equivalent_fillings_and_no_others_share_an_id(prototype, elements):
    sites = tuple(elements[: len(prototype.sites)])
    assert prototype.assign(prototype.formula(sites), ordered=True) == sites
    identity = site_document(prototype, sites)["_id"]
    same = {p for p in itertools.permutations(sites) if site_document(prototype, p)["_id"] == identity}
    assert same == set(prototype.images(sites))


def test_sites_with_equal_counts_are_not_guessed():
    with pytest.raises(InputError, match="ambiguous"):
        get_prototype("ThCr2Si2").assign("BaAs2Fe2")


@pytest.mark.parametrize(
    ("name", "group"), list(zip(NAMED, [225, 139, 221, 225, 216, 216, 225, 216, 225], strict=True))
)
def test_named_prototypes_have_their_group_and_exactly_their_symmetry(name, group):
    prototype = get_prototype(name)
    fill = FILL[: len(prototype.sites)]
    atoms = prototype.build(fill)
    assert (
        spglib.get_symmetry_dataset((atoms.cell, atoms.get_scaled_positions(), atoms.numbers)).number == group
    )
    same = [
        p
        for p in like_counted(prototype.counts)
        if StructureMatcher(stol=0.01).fit(
            *map(AseAtomsAdaptor.get_structure, (atoms, prototype.build([fill[i] for i in p])))
        )
    ]
    assert same == list(prototype.symmetry)
    assert Prototype.from_dict(prototype.as_dict()) == prototype


def test_a_real_elpasolite_file_is_recognised(tmp_path):
    basis = [(0, 0, 0), (0.5, 0.5, 0.5), (0.25, 0.25, 0.25), (0.219, 0, 0)]
    crystal(["Al", "Na", "K", "F"], basis, spacegroup=225, cellpar=[8.12] * 3 + [90] * 3).write(
        tmp_path / "a.cif"
    )
    assert get_prototype(tmp_path / "a.cif") is ELPASOLITE
    # As crystallographic databases give it, and as Windows saves it.
    ions = Structure.from_file(tmp_path / "a.cif")
    ions.add_oxidation_state_by_element({"Al": 3, "Na": 1, "K": 1, "F": -1})
    text = "data_global\n_journal_year 1990\n" + ions.to(fmt="cif")
    (tmp_path / "ions.CIF").write_text(text, "utf-8-sig", newline="\r\n")
    assert get_prototype(tmp_path / "ions.CIF") is ELPASOLITE


def test_five_sites_from_a_file(tmp_path):
    heights = [[0, 0, 0], [0.5, 0.5, 0.2], [0, 0, 0.45], [0.5, 0, 0.7], [0, 0.5, 0.7], [0.5, 0.5, 0.85]]
    Structure(np.diag([4, 4, 11]), ["S", "K", "Cu", "O", "O", "La"], heights).to(tmp_path / "POSCAR")
    prototype = get_prototype(tmp_path / "POSCAR")
    assert prototype.name.startswith("KLaCuSO2-")
    assert (prototype.pattern, len(prototype.symmetry)) == ("ABCDE2", 1)


def test_partial_occupancies_and_junk_are_refused(tmp_path):
    Structure(4 * np.eye(3), [{"Na": 0.5, "K": 0.5}, "Cl"], [[0, 0, 0], [0.5] * 3]).to(tmp_path / "mixed.cif")
    (tmp_path / "junk.cif").write_text("junk")
    for name, cause in [
        ("mixed.cif", "partial occupancies"),
        ("junk.cif", "not a structure file"),
        ("x", "elpasolite"),
    ]:
        with pytest.raises(InputError, match=cause):
            get_prototype(tmp_path / name)


@given(
    st.sampled_from(["elpasolite", "quaternary-heusler"]),
    st.lists(st.lists(st.sampled_from([*FILL, "O", "Li"]), min_size=1, unique=True), min_size=4, max_size=4),
    st.booleans(),
)
def test_each_crystal_is_kept_once_at_its_lowest(name, axes, tied):
    prototype, shape = get_prototype(name), tuple(map(len, axes))
    energies = np.zeros(shape) if tied else np.random.default_rng(0).normal(size=shape)
    lowest = {}
    for sites, energy in zip(itertools.product(*axes), energies.flat, strict=True):
        if len(set(sites)) == 4:
            key = prototype.canonical(sites)
            lowest[key] = min(lowest.get(key, np.inf), energy)
    kept = np.flatnonzero(spaces.one_per_crystal(prototype, axes, energies))
    found = [
        (prototype.canonical(sites), energies.flat[i])
        for i, sites in zip(kept, spaces.fillings(axes, kept), strict=True)
    ]
    assert sorted(found) == sorted(lowest.items())


def test_a_prototype_file_that_would_fill_the_memory_is_refused(tmp_path):
    (tmp_path / "POSCAR").write_text("x\n1\n4 0 0\n0 4 0\n0 0 4\nNa Cl\n1 90000000000\nDirect\n0 0 0\n")
    with pytest.raises(InputError, match="at most 500"):
        get_prototype(tmp_path / "POSCAR")
    (tmp_path / "POSCAR.gz").write_bytes(gzip.compress(b" " * 10**7))
    with pytest.raises(InputError, match="limit of 1 MB"):
        get_prototype(tmp_path / "POSCAR.gz")


def test_electronegativities_are_those_of_pymatgen():
    assert all(electronegativity(symbol) == Element(symbol).data.get("X", 0) for symbol in ATOMIC_NUMBERS)
