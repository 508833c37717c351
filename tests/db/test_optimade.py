import socket
import subprocess
import sys
import time

import pytest
import requests
from ase.build import bulk
from optimade.validator import ImplementationValidator

from hullward.db.optimade.entries import refresh_entries
from hullward.engines import make_engine
from hullward.flows.label import label_structures


def test_an_entry_follows_its_label_to_a_lower_formation_energy(db):
    label_structures([bulk("Al")], make_engine("ase", ["Al"], calculator="emt"))
    for energy, written in ((-1.0, 1), (-1.0, 0), (-1.5, 1)):
        db.labels.update_one({}, {"$set": {"formation": {"energy": energy, "scale": "pbe"}}})
        assert refresh_entries() == written
        assert db.optimade_structures.distinct("e_form") == [energy]
    db.labels.update_one({}, {"$set": {"status": "replaced"}})
    refresh_entries()
    assert db.optimade_structures.count_documents({}) == 0


def test_the_server_passes_the_official_validator(db, monkeypatch):
    alloy = bulk("Cu", cubic=True)
    alloy.symbols[0] = "Au"
    structures = [alloy, *(bulk("Al", a=3.9 + step / 20) for step in range(7))]
    labels = label_structures(structures, make_engine("ase", ["Al", "Cu", "Au"], calculator="emt")).labels
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    base = f"http://127.0.0.1:{port}"
    command = [
        sys.executable,
        "-c",
        "from hullward.cli.main import main; main()",
        "serve",
        "--port",
        str(port),
    ]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        validator = ImplementationValidator(base_url=f"{base}/v1", verbosity=-1)
        validator.validate_implementation()
        assert validator.valid, (
            validator.results.failure_messages + validator.results.internal_failure_messages
        )
        assert validator.results.success_count > 40

        query = {"filter": 'elements HAS "Au" AND _hullward_energy < 10'}
        answer = requests.get(f"{base}/v1/structures", query, headers={"Origin": "http://127.0.0.1:1"})
        (entry,) = answer.json()["data"]
        assert entry["attributes"]["chemical_formula_reduced"] == "AuCu3"
        assert entry["attributes"]["_hullward_energy"] == pytest.approx(
            db.labels.find_one({"_id": labels[0]})["energy"]
        )
        assert "access-control-allow-origin" not in answer.headers
        assert requests.post(f"{base}/v1/structures", json={}).status_code == 405
    finally:
        server.terminate()
        server.wait()
