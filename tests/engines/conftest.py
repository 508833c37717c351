import shlex
import sys
from functools import partialmethod
from pathlib import Path

import pytest

from hullward.engines.vasp.engine import Vasp


@pytest.fixture
def fake_vasp(monkeypatch):
    """VASP's engine on a stand-in program, with a list of POTCAR names in place of the licensed files."""
    script = Path(__file__).with_name("fake_vasp.py")
    monkeypatch.setenv("HULLWARD_VASP_COMMAND", shlex.join([sys.executable, str(script)]))
    monkeypatch.setattr(Vasp, "write_inputs", partialmethod(Vasp.write_inputs, potcar_spec=True))
