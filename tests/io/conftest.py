import logging

import pytest

from hullward.io.structures import Reading, read_structures


@pytest.fixture
def read(tmp_path):
    """`read(text, "a.cif")` gives the structures of a file with that content."""

    def structures(content, name="a.xyz", **reading):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_structures([tmp_path / name], Reading(**reading))

    return structures


@pytest.fixture
def said(caplog, monkeypatch):
    """The product's warnings, in `said.text`."""
    monkeypatch.setattr(logging.getLogger("hullward"), "propagate", True)
    return caplog
