import numpy as np
import pytest

from hullward.errors import InputError
from hullward.thermo.diagram.tdb_import import read_tdb

TDB = """ELEMENT AL FCC_A1 26.98 0 0 !
ELEMENT MG HCP_A3 24.305 0 0 !
PHASE LIQUID:L % 1 1.0 !
CONSTITUENT LIQUID:L :AL,MG: !
PARAMETER G(LIQUID,AL;0) 298.15 11000-12*T; 3000 N ! parameter from the unary database
PARAMETER G(LIQUID,MG;0) 298.15 8200-8.8*T; 3000 N !
PARAMETER G(LIQUID,AL,MG;0) 298.15 -12000+8.5*T; 3000 N !
"""


def test_a_tdb_file_as_people_save_it(tmp_path):
    def energies(text):
        (tmp_path / "a.tdb").write_bytes(text.encode())
        [liquid] = read_tdb(tmp_path / "a.tdb", ["Al", "Mg"])
        return liquid.curve(900)[1]

    typeset = "\ufeff" + TDB.lower().replace("-", "−").replace(" ", "\u00a0").replace("\n", "\r\n")
    np.testing.assert_array_equal(energies(typeset), energies(TDB))
    with pytest.raises(InputError, match="line 6: a second command"):
        energies(TDB.replace("!\nPARAMETER G(LIQUID,AL,MG", "! PARAMETER G(LIQUID,AL,MG"))
