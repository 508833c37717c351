import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from monty.json import MontyEncoder
from pymatgen.analysis.phase_diagram import PhaseDiagram
from pymatgen.entries.computed_entries import ComputedEntry

from hullward.errors import InputError
from hullward.io.entries import read_reference
from hullward.thermo.diagram.tdb_import import read_tdb

TDB = """ELEMENT AL FCC_A1 26.98 0 0 !
ELEMENT MG HCP_A3 24.305 0 0 !
PHASE LIQUID:L % 1 1.0 !
CONSTITUENT LIQUID:L :AL,MG: !
PARAMETER G(LIQUID,AL;0) 298.15 11000-12*T; 3000 N ! parameter from the unary database
PARAMETER G(LIQUID,MG;0) 298.15 8200-8.8*T; 3000 N !
PARAMETER G(LIQUID,AL,MG;0) 298.15 -12000+8.5*T; 3000 N !
"""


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


def test_a_tdb_file_as_people_save_it(tmp_path):
    def energies(text):
        (tmp_path / "a.tdb").write_bytes(text.encode())
        [liquid] = read_tdb(tmp_path / "a.tdb", ["Al", "Mg"])
        return liquid.curve(900)[1]

    typeset = "\ufeff" + TDB.lower().replace("-", "−").replace(" ", "\u00a0").replace("\n", "\r\n")
    np.testing.assert_array_equal(energies(typeset), energies(TDB))
    with pytest.raises(InputError, match="line 6: a second command"):
        energies(TDB.replace("!\nPARAMETER G(LIQUID,AL,MG", "! PARAMETER G(LIQUID,AL,MG"))
