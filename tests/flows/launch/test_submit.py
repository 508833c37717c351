import json
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import bson
import pytest
from ase.build import bulk
from fireworks.utilities.fw_serializers import load_object_from_file
from jobflow import Flow, job
from pymatgen.io.ase import AseAtomsAdaptor

from hullward.db.calculations import Calculation, method_id, save_work
from hullward.db.connection import secret_uri
from hullward.db.structures import save_structures
from hullward.engines import make_engine
from hullward.errors import HullwardError
from hullward.flows.label import LabelMaker
from hullward.flows.launch.submit import submit, wait_for
from hullward.flows.launch.worker import work
from hullward.flows.run import run_flow

BIN = Path(sys.executable).parent


def labelling(count):
    engine = make_engine("ase", ["Al"], calculator="emt")
    structures = save_structures(bulk("Al", a=3.8 + step / 1000) for step in range(count))
    return LabelMaker().make(save_work([engine], (Calculation(s, method_id(engine)) for s in structures)))


def test_a_flow_runs_on_workers_by_category(db):
    flow = labelling(5)
    fw_id = submit(flow)
    assert (work(["dft"]), work(["analysis"]), work(["analysis"])) == (0, 1, 0)
    assert db.labels.count_documents({}) == 0
    assert (work(["dft"]), work(["analysis"])) == (1, 2)
    assert wait_for(fw_id, flow.output).done == db.labels.count_documents({}) == 5

    sizes = [len(bson.encode(db.fireworks.find_one({"fw_id": submit(labelling(n))}))) for n in (10, 500)]
    assert sizes[0] == sizes[1]
    assert secret_uri() not in str(
        [list(db[name].find()) for name in ("fireworks", "launches", "workflows", "jobs")]
    )


def test_a_submitted_screen_gives_the_same_files(db, cli, tmp_path):
    (tmp_path / "l.csv").write_text("formula,e_form\nAlNaK2F6,-3.2\nAlLiK2F6,-3.1\nLiNaK2F6,-2.1\n")
    command = ("screen", "--labels", tmp_path / "l.csv", "--scale", "pbe", "--model", "krr", "--out")
    cli(*command, tmp_path / "queued", "--submit")
    assert db.labels.count_documents({}) == 0
    assert "Ran 9 jobs" in cli("worker").output
    db.screens.delete_many({})
    db.candidates.delete_many({})
    cli(*command, tmp_path / "here")
    assert (tmp_path / "queued" / "candidates.csv").read_text() == (
        tmp_path / "here" / "candidates.csv"
    ).read_text()


def test_a_failing_job_is_reported(db):
    step = job(json.loads)("not JSON")
    fw_id = submit(step)
    work()
    with pytest.raises(HullwardError, match="JSONDecodeError"):
        wait_for(fw_id, step.output)


def test_no_job_starts_that_would_outlast_the_wall_time(db):
    submit(Flow([job(os.system)("sleep 1") for _ in range(3)]))
    assert work(walltime=2.4) == 1


def test_fireworks_own_commands_and_a_killed_rocket(db, cli, tmp_path, monkeypatch):
    settings = tmp_path / "my settings.toml"
    settings.write_text('[queue.dft]\nwalltime = "01:00:00"\nntasks = 2\n')
    monkeypatch.setenv("HULLWARD_CONFIG", str(settings))
    cli("worker", "--write-config", tmp_path)
    monkeypatch.setenv("FW_CONFIG_FILE", str(tmp_path / "FW_config.yaml"))
    assert stat.S_IMODE((tmp_path / "my_launchpad.yaml").stat().st_mode) == 0o600
    script = load_object_from_file(str(tmp_path / "dft_queue.yaml")).get_script_str(str(tmp_path))
    assert "#SBATCH --time=01:00:00" in script
    assert f"'HULLWARD_CONFIG={settings}'" in script

    flag = tmp_path / "started"
    step = job(os.system)(f"test -e '{flag}' || (touch '{flag}'; sleep 60)")
    fw_id = submit(step)
    rocket = subprocess.Popen(
        [BIN / "rlaunch", "-w", tmp_path / "analysis_worker.yaml", "singleshot"],
        cwd=tmp_path,
        process_group=0,
    )
    while not flag.exists():
        assert rocket.poll() is None
        time.sleep(0.05)
    assert work() == 0
    os.killpg(rocket.pid, signal.SIGKILL)
    rocket.wait()
    assert work() == 1
    assert wait_for(fw_id, step.output) == 0
    listed = subprocess.run(
        [BIN / "lpad", "get_fws", "-i", str(fw_id)], capture_output=True, text=True, check=True
    )
    assert "COMPLETED" in listed.stdout


@pytest.mark.parametrize("queued", [False, True])
def test_atomate2_jobs_keep_their_folders_and_their_large_outputs(db, tmp_path, monkeypatch, queued):
    from atomate2.ase.jobs import LennardJonesRelaxMaker

    monkeypatch.chdir(tmp_path)
    argon = AseAtomsAdaptor.get_structure(bulk("Ar", a=1.7))
    step = LennardJonesRelaxMaker(relax_cell=True, store_trajectory="full", steps=3).make(argon)
    if queued:
        fw_id = submit(step)
        assert work(["dft"]) == 1
    relaxed = wait_for(fw_id, step.output) if queued else run_flow(step)
    assert relaxed.structure.volume < argon.volume
    assert Path(relaxed.dir_name).parent == tmp_path and Path(relaxed.dir_name).is_dir()
    assert db.job_data.files.count_documents({}) > 0 and len(relaxed.output.ionic_steps) > 1


def test_a_users_own_configuration_is_kept(db, cli, tmp_path):
    (tmp_path / "my_launchpad.yaml").write_text("name: thesis\n")
    cli("worker", "--write-config", tmp_path)
    assert (tmp_path / "my_launchpad.yaml").read_text() == "name: thesis\n"
    named = Path(json.loads((tmp_path / "FW_config.yaml").read_text())["LAUNCHPAD_LOC"])
    assert json.loads(named.read_text())["name"] == db.name
