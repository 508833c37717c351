"""Job scripts, and tick.sh against stand-ins for SLURM's commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from fireworks.utilities.fw_serializers import load_object_from_file
from jobflow import job

from hullward.flows.launch.submit import submit

TICK = Path(__file__).parents[3] / "deployment/slurm/tick.sh"
SQUEUE = """
import sys
from pathlib import Path

def values(option):
    return sys.argv[sys.argv.index(option) + 1].split(",") if option in sys.argv else None

names, states = values("--name"), values("--states")
for line in Path(__file__).with_name("queue").read_text().splitlines():
    state, name = line.split(maxsplit=1)
    if (not names or name in names) and (not states or state in states):
        print(line)
"""


@pytest.fixture
def configure(db, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HULLWARD_CONFIG", str(tmp_path / "hullward.toml"))

    def write(text, fails=False):
        (tmp_path / "hullward.toml").write_text(f"[queue.dft]\n{text}\n")
        return cli("worker", "--write-config", tmp_path / "fireworks", fails=fails).output

    return write


def test_every_key_reaches_the_job_script(configure, tmp_path):
    configure(
        'partition = "long"\ntime = 12:00:00\ncpus-per-task = 8\nmem_per_cpu = "2G"\nexclusive = true\n'
        'requeue = false\ncomment = "two words"\npre_rocket = "module load qe"'
    )
    script = load_object_from_file(str(tmp_path / "fireworks/dft_queue.yaml")).get_script_str(str(tmp_path))
    head = script.partition("module load qe")[0].splitlines()
    assert all(line.startswith("#") for line in head if line)
    expected = ["partition=long", "time=12:00:00", "cpus-per-task=8", "mem-per-cpu=2G", "exclusive"]
    assert {f"#SBATCH --{option}" for option in (*expected, "comment='two words'")} <= set(head)
    assert "requeue" not in script


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('time = "1:00"\nwalltime = "2:00"', "given twice"),
        ('account = "a$$b"', "would drop its line"),
        ('account = "a\\nrm x"', "one line"),
        ('type = "PBS"\npartition = "long"', "not a key for PBS"),
        ('type = "Slurp"', "must be one of"),
    ],
)
def test_a_key_that_would_be_lost_is_refused(configure, text, message):
    assert message in configure(text, fails=True)


def test_the_cap_counts_only_hullwards_own_jobs(configure, tmp_path):
    configure('job-name = "my workers"')
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "squeue").write_text(f"#!{sys.executable}{SQUEUE}")
    (programs / "sbatch").write_text(
        f'#!/bin/sh\necho PENDING my workers >>"{programs}/queue"\necho Submitted batch job 1\n'
    )
    for name in ("squeue", "sbatch"):
        (programs / name).chmod(0o755)
    (programs / "queue").write_text("RUNNING thesis\n" * 9 + "RUNNING my workers\n")
    for _ in range(3):
        step = job(json.loads)("1")
        step.config.manager_config["_category"] = "dft"
        submit(step)
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run([TICK, tmp_path, "2"], env=os.environ | {"PATH": path}, check=True, timeout=300)
    assert (programs / "queue").read_text().count("my workers") == 2
