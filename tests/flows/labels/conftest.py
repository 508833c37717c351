from pathlib import Path

import pytest

from hullward.engines import make_engine


@pytest.fixture
def troubled(monkeypatch, tmp_path):
    """`troubled(pause)` is an engine that leaves one line in `tmp_path / "calls"` per calculation."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.setenv("HULLWARD_CORES", "2")
    (tmp_path / "calls").touch()

    def make(pause=0.0, **options):
        arguments = {"folder": str(tmp_path), "pause": pause}
        return make_engine("ase", [], calculator="troubled:Troubled", arguments=arguments, **options)

    return make


@pytest.fixture
def calls(tmp_path):
    return lambda: (tmp_path / "calls").read_text().split()
