import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from monty.json import MontyEncoder
from pymatgen.analysis.phase_diagram import PhaseDiagram
from pymatgen.entries.computed_entries import ComputedEntry

from hullward.errors import InputError
from hullward.io.entries import read_reference


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(1, 4), st.floats(-6, 0), st.floats(-1, 1)), max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_entries_give_pymatgens_formation_energies(tmp_path_factory, compounds, encoding):
    entries = [ComputedEntry("Na", -1.3, entry_id="Na"), ComputedEntry("N2", -16.6, entry_id="N")]
    entries += [
        ComputedEntry({"Na": na, "N": n}, energy * (na + n), correction, entry_id=f"mp-{index}")
        for index, (na, n, energy, correction) in enumerate(compounds)
    ]
    file = tmp_path_factory.getbasetemp() / "entries.JSON.gz"
    file.write_bytes(gzip.compress(json.dumps(entries, cls=MontyEncoder).encode(encoding)))
    ours = {entry.id: entry.e_form for entry in read_reference(file, "mine", "mine", None)[0].entries}
    peer = PhaseDiagram(entries)
    assert ours == pytest.approx({e.entry_id: peer.get_form_energy_per_atom(e) for e in entries}, abs=1e-9)


@pytest.mark.parametrize(
    ("fields", "scale", "cause"),
    [
        ({"parameters": {"run_type": "r2SCAN"}}, "pbe", "R2SCAN energies"),
        ({"parameters": {"run_type": "GGA+U"}}, "pbe", "not on the scale"),
        ({"parameters": {"run_type": "PBEsol"}}, "mp-2019", "PBESOL energies"),
        ({"correction": -1, "energy_adjustments": [{"name": "MP2020 anion"}]}, "mp-2019", "'mp-2020'"),
        ({"energy_adjustments": [{"name": "mine", "value": -1}]}, "mine", "'correction'"),
    ],
)
def test_entries_of_another_scale_are_refused(tmp_path, fields, scale, cause):
    (tmp_path / "a.json").write_text(json.dumps([{"composition": {"Al": 1}, "energy": -3, **fields}]))
    with pytest.raises(InputError, match=cause):
        read_reference(tmp_path / "a.json", "mine", scale, None)


def corrected(tmp_path, composition, **fields):
    """The correction (eV/atom) that an entry with no structure gets on the scale mp-2020."""
    elements = [{"composition": {species.rstrip("0123456789+-"): 1}, "energy": 0} for species in composition]
    (tmp_path / "a.json").write_text(
        json.dumps([*elements, {"composition": composition, "energy": 0, **fields}])
    )
    return min(read_reference(tmp_path / "a.json", "mine", "mp-2020", None)[0].phases.values())


@pytest.mark.parametrize(
    ("composition", "data", "expected"),
    [
        ({"Ca": 1, "S": 1, "O": 4}, {"oxidation_states": {"Ca": 2, "S": 6, "O": -2}}, -0.687 * 4 / 6),
        ({"Ca": 1, "S": 1, "O": 4}, {}, -0.687 * 4 / 6),
        ({"Ca": 1, "S": 1, "O": 4}, {"sulfide_type": None}, -0.687 * 4 / 6),
        ({"Ca2+": 1, "S4+": 1, "O2-": 3}, {}, -0.687 * 3 / 5),
        ({"S": 1, "F": 6}, {}, -0.462 * 6 / 7),
        # Too large for a guess of the charges.
        ({"Na": 21, "S": 7, "O": 28, "F": 6, "Cl": 1}, {}, (-0.687 * 28 - 0.462 * 6) / 63),
        ({"La": 2, "O": 2, "S": 1}, {}, (-0.687 * 2 - 0.503) / 5),
        ({"Zn": 1, "O": 2}, {"oxidation_states": {"Zn": 2, "O": -1}}, -0.465 * 2 / 3),
        ({"Li": 2, "O": 2}, {}, -0.465 / 2),
    ],
)
def test_with_no_structure_the_charges_tell_the_kind_of_sulphur_and_oxygen(
    tmp_path, composition, data, expected
):
    assert corrected(tmp_path, composition, data=data) == pytest.approx(expected)


def test_a_users_sulphate(shared):
    file = shared / "user-files/sulphate-without-structure/CaSO4.json"
    assert read_reference(file, "mine", "mp-2020", None)[0].phases["CaO4S"] == pytest.approx(
        -2.6247, abs=1e-4
    )


def test_plain_energies_do_not_pass_for_corrected_ones(tmp_path):
    (tmp_path / "a.csv").write_text("formula,e_form\nMgO,-2.72\nCaO,-2.97\nLiF,-2.93\n")
    with pytest.raises(InputError, match="corrections were missing"):
        read_reference(tmp_path / "a.csv", "mine", "mp-2019", None)
