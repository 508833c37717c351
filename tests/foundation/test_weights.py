import hashlib
import http.server
import io
import json
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from hullward.engines import make_engine
from hullward.errors import InputError, ProgramError
from hullward.foundation import load_network, weights

GOOD = (Path(__file__).with_name("networks") / "normed.nqx").read_bytes()
HEAD, _, ARRAYS = GOOD.partition(b"\n")


def with_settings(**changes):
    return json.dumps(json.loads(HEAD) | changes).encode() + b"\n" + ARRAYS


def with_first_array(array):
    records, first = io.BytesIO(ARRAYS), io.BytesIO()
    np.load(records)
    np.save(first, array)
    return HEAD + b"\n" + first.getvalue() + records.read()


@pytest.fixture
def makers(tmp_path, monkeypatch):
    """A server on loopback that stands in for the makers'. It publishes the folder that this gives."""
    (folder := tmp_path / "published").mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(weights, "URL", f"http://127.0.0.1:{server.server_port}/{weights.FILE}")
        monkeypatch.setattr(weights, "SHA256", hashlib.sha256(GOOD).hexdigest())
        monkeypatch.setenv("HULLWARD_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_the_weights_are_downloaded_once(makers):
    (makers / weights.FILE).write_bytes(GOOD)
    assert load_network().elements == ("O", "Al", "Cu")
    (makers / weights.FILE).unlink()
    assert weights.default_weights().read_bytes() == GOOD


@pytest.mark.parametrize("served", [None, GOOD[:-9]], ids=["missing", "wrong"])
def test_a_failed_download_says_which_file_to_put_where(makers, tmp_path, served):
    if served:
        (makers / weights.FILE).write_bytes(served)
    with pytest.raises(
        ProgramError, match=rf"Fetch {weights.URL} .* put it at {tmp_path}/data/nequix-oam-1.nqx"
    ):
        load_network()
    assert not list((tmp_path / "data").iterdir())


def test_another_file_under_the_default_name_is_refused_and_kept(makers, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / weights.FILE).write_bytes(with_settings(scale=2))
    with pytest.raises(ProgramError, match="not the published file"):
        load_network()
    assert (tmp_path / "data" / weights.FILE).read_bytes() == with_settings(scale=2)


BAD = {
    "empty": (b"", "damaged"),
    "torch": (b"PK\x03\x04\xff\xfe" * 50, "damaged"),
    "html": (b"<html>\n", "damaged"),
    "cut": (GOOD[: len(HEAD) + 3000], "damaged"),
    "other sizes": (with_settings(radial_mlp_size=9), "settings need"),
    "odd features": (with_settings(hidden_irreps="10x0e + 5x1e"), "hidden_irreps"),
    "weights per element": (with_settings(index_weights=True), "index_weights"),
    "nan": (with_first_array(np.full(3, np.nan)), "finite"),
    "pickle": (with_first_array(np.array([{}, {}, {}])), "object"),
}


@pytest.mark.parametrize("name", BAD)
def test_damaged_and_foreign_files_are_refused(tmp_path, name):
    (tmp_path / "w.nqx").write_bytes(BAD[name][0])
    with pytest.raises(InputError, match=rf"w\.nqx.*{BAD[name][1]}"):
        load_network(tmp_path / "w.nqx")


def test_the_method_follows_the_content_of_a_users_file(tmp_path):
    (file := tmp_path / "mine.nqx").write_bytes(GOOD)
    first = make_engine("foundation", ["Al"], files=file)
    assert first.scale is None and first.title.startswith("Nequix ") and not first.is_dft
    file.write_bytes(with_settings(scale=0.8))
    assert make_engine("foundation", ["Al"], files=file).method != first.method
    with pytest.raises(InputError, match="has changed"):
        type(first).from_dict(first.as_dict()).check(["Al"])
