"""The real client, against a server on loopback that follows the Materials Project's protocol."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from ase.build import bulk
from monty.serialization import dumpfn
from pymatgen.analysis.phase_diagram import PhaseDiagram
from pymatgen.entries.computed_entries import ComputedEntry, ComputedStructureEntry
from pymatgen.io.ase import AseAtomsAdaptor

from hullward.db.phase_hulls import phase_diagram
from hullward.db.references import find_reference, reference_structures
from hullward.io import materials_project

KEY = "k3y" + "x" * 29
ENERGIES = {
    "mp-134": -3.75,
    "mp-153": -1.6,
    "mp-45": -2.0,
    "mp-21": -1.98,
    "mp-2404": -3.49,
    "mp-1749": -3.55,
}


@pytest.fixture(scope="module")
def entries(crystals):
    return [
        ComputedStructureEntry(
            AseAtomsAdaptor.get_structure(crystals[key]), energy * len(crystals[key]), entry_id=f"{key}-GGA"
        )
        for key, energy in ENERGIES.items()
    ]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path == "/heartbeat":
            version = "2026.05" if "version" in server.faults and server.queries else "2026.04"
            return self.answer(
                200, {"db_version": version, "version": "0.87.3", "access_controlled_batch_ids": []}
            )
        assert url.path == "/materials/thermo/"
        server.queries.append(query)
        skip = int(query.get("_skip", 0))
        if self.headers["x-api-key"] != KEY:
            return self.answer(
                401, {"message": f"Invalid authentication credentials {self.headers['x-api-key']}"}
            )
        if "429" in server.faults or ("429 once" in server.faults and len(server.queries) == 2):
            return self.answer(429, {"message": "API rate limit exceeded"})
        found = [d for d in server.documents if d["chemsys"] in query.get("chemsys", d["chemsys"]).split(",")]
        found = [] if "empty" in server.faults else found
        page = [] if skip and "empty page" in server.faults else found[skip : skip + int(query["_limit"])]
        fields = query.get("_fields", "material_id").split(",")
        content = {"data": [{key: d[key] for key in fields} for d in page], "meta": {"total_doc": len(found)}}
        cut = skip and (
            "broken" in server.faults or ("broken once" in server.faults and len(server.queries) < 4)
        )
        return self.answer(200, content, cut)

    def answer(self, status, content, cut=False):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def service(db, entries, monkeypatch):
    real = socket.getaddrinfo

    def only_loopback(host, *others, **named):
        assert host == "127.0.0.1", f"the client reached for {host}"
        return real(host, *others, **named)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    monkeypatch.setattr(materials_project, "PAGE", 2)
    monkeypatch.setattr(materials_project, "PAUSE", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.queries = set(), []
        server.documents = [
            {
                "material_id": "mp-aaaaaafe" if key == "mp-134" else key,
                "chemsys": entry.composition.chemical_system,
                "energy_per_atom": entry.energy_per_atom,
                "energy_type": "GGA",
                "entries": {"GGA": json.loads(entry.to_json())},
                "deprecated": False,
                "builder_meta": {"license": "BY-C"},
            }
            for key, entry in zip(ENERGIES, entries, strict=True)
        ]
        monkeypatch.setenv("MP_API_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MP_API_KEY", KEY)
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def formation_energies(diagram):
    return sorted(diagram.get_form_energy_per_atom(entry) for entry in diagram.all_entries)


def test_sync_pages_and_outlasts_passing_faults(service, db, cli, entries, monkeypatch):
    service.faults = {"429 once", "broken once"}
    output = cli("reference", "sync", "Mg-Al-Ca", "--name", "today").output
    table = find_reference("today")
    assert (table.scale, table.details["database_version"]) == ("mp-2020", "2026.04")
    assert {entry.id for entry in table.entries} == set(ENERGIES)
    assert {query["thermo_types"] for query in service.queries} == {"GGA_GGA+U"}
    assert formation_energies(phase_diagram("Mg-Al-Ca", "today")) == pytest.approx(
        formation_energies(PhaseDiagram(entries))
    )
    near = reference_structures("today", ["Al", "Ca"])
    assert {atoms.info["name"]: len(atoms) for atoms in near} == {
        "Al_mp-134": 1,
        "CaAl2_mp-2404": 6,
        "Ca_mp-45": 4,
    }
    stored = [document for name in db.list_collection_names() for document in db[name].find()]
    assert KEY not in output + repr(stored)

    # Another order, the route for many elements, and that for all, give the same snapshot.
    service.documents.reverse()
    monkeypatch.setattr(materials_project, "_MOST_ENUMERATED", 2)
    cli("reference", "sync", "Ca", "Al", "Mg", "--name", "today")
    cli("reference", "sync", "all", "--name", "today")
    assert db.references.count_documents({}) == 1 and "2026.04" in cli("reference", "list").output


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("key", "refused the key"),
        ("429", "429"),
        ("empty", "no crystal of Al, Ca, Mg"),
        ("empty page", "2 of 6"),
        ("broken", "no complete answer"),
        ("version", "2026.05"),
    ],
)
def test_a_failed_sync_leaves_nothing(service, db, cli, monkeypatch, fault, message):
    service.faults = {fault}
    key = "z" * 32 if fault == "key" else KEY
    monkeypatch.setenv("MP_API_KEY", key)
    output = cli("reference", "sync", "Mg-Al-Ca", "--name", "today", fails=True).output
    assert message in output and key not in output
    assert not any(db[name].count_documents({}) for name in ("references", "structures", "arrays.files"))


def test_no_request_goes_out_without_a_key(service, cli, monkeypatch):
    monkeypatch.delenv("MP_API_KEY")
    assert "MP_API_KEY" in cli("reference", "sync", "Al", "--name", "today", fails=True).output
    assert not service.queries


def test_entries_and_tables_load(db, cli, entries, tmp_path):
    dumpfn(entries, tmp_path / "entries.json.gz")
    cli("reference", "load", tmp_path / "entries.json.gz", "--name", "file", "--scale", "pbe")
    assert formation_energies(phase_diagram("Mg-Al-Ca", "file")) == pytest.approx(
        formation_energies(PhaseDiagram(entries))
    )
    (tmp_path / "t.csv").write_text(
        "Formula;Formation energy (eV/atom)\r\nMg2Al2;-0,1\r\nAlMg;-0,2\r\n", "utf-8-sig"
    )
    cli("reference", "load", tmp_path / "t.csv", "--name", "table", "--scale", "mine")
    assert find_reference("table").phases == {"AlMg": -0.2}
    for file in ("entries.json.gz", "t.csv"):
        cli("reference", "load", tmp_path / file, "--name", "table", "--scale", "mine")
        assert ("AlMg" in find_reference("table").phases) == (file == "t.csv")


def test_entries_reach_todays_scale_once(db, cli, tmp_path):
    from pymatgen.entries.compatibility import MaterialsProject2020Compatibility

    oxide = AseAtomsAdaptor.get_structure(bulk("MgO", "rocksalt", a=4.2))
    plain = [ComputedEntry("Mg", -1.6), ComputedEntry("O2", -9.8), ComputedStructureEntry(oxide, -12.0)]
    for entry in plain:
        entry.parameters["run_type"] = "GGA"
    corrected = MaterialsProject2020Compatibility(check_potcar=False).process_entries(plain, inplace=False)
    for name, written in (("plain", plain), ("corrected", corrected)):
        dumpfn(written, tmp_path / f"{name}.json")
        cli("reference", "load", tmp_path / f"{name}.json", "--name", name, "--scale", "mp-2020")
        assert find_reference(name).phases["MgO"] == pytest.approx((-12.0 - 0.687 + 1.6 + 4.9) / 2)
    assert (
        "correction"
        in cli(
            "reference", "load", tmp_path / "corrected.json", "--name", "x", "--scale", "pbe", fails=True
        ).output
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[{", "as JSON"),
        ("[]", "no list"),
        ('[{"energy": 1}]', "entry 1"),
        ('[{"@class": "Popen", "@module": "subprocess"}]', "not one of"),
        ('[{"composition": {"Al": 1}, "energy": NaN}]', "not finite"),
        (
            '[{"composition": {"Al": 1, "Mg": 1}, "energy": -5}, {"composition": {"Al": 1}, "energy": -3}]',
            "pure Mg",
        ),
        (
            json.dumps(
                [
                    {"composition": {"Al": 1}, "energy": -3, "parameters": {"run_type": t}}
                    for t in ("GGA", "r2SCAN")
                ]
            ),
            "mixes",
        ),
    ],
)
def test_bad_entries_are_refused(db, cli, tmp_path, content, message):
    (tmp_path / "e.json").write_text(content)
    assert (
        message
        in cli("reference", "load", tmp_path / "e.json", "--name", "x", "--scale", "pbe", fails=True).output
    )
    assert not db.references.count_documents({})
