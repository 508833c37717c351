import os
import socket
import subprocess
import sys
import time

import pytest
from ase.build import bulk
from fireworks import FWorker
from jobflow import Flow, Response, job
from pymongo.collection import Collection
from pymongo.errors import AutoReconnect

from hullward.db import labelling, server
from hullward.db.claims import has_ended, this_process
from hullward.engines import make_engine
from hullward.errors import HullwardError
from hullward.flows import label
from hullward.flows.launch import recovery
from hullward.flows.launch.pad import launchpad
from hullward.flows.launch.submit import submit, wait_for
from hullward.flows.launch.worker import work

WRITES = ("find_one_and_update", "find_one_and_replace", "update_one", "update_many", "delete_many")
calls = []


@job
def add(a, b):
    return a + b


@job
def branch(a):
    first = add(a, 10)
    return Response(replace=Flow([first], output=first.output))


@job
def raise_once(kind):
    calls.append(kind)
    if len(calls) == 1:
        raise {"outage": AutoReconnect("gone"), "ctrl-c": KeyboardInterrupt()}[kind]
    return "done"


def work_until(monkeypatch, last_write, for_good):
    """Run one job, and stop before a write to the queue. Returns whether that many writes came.

    `for_good` lets no later write through either, as after a kill.
    """
    count = 0

    def counted(write):
        def call(self, *args, **kwargs):
            nonlocal count
            count += self.name in {"fireworks", "launches", "workflows"}
            if count == last_write or (for_good and count > last_write):
                count += 1
                raise KeyboardInterrupt
            return write(self, *args, **kwargs)

        return call

    with monkeypatch.context() as patch:
        for name in WRITES:
            patch.setattr(Collection, name, counted(getattr(Collection, name)))
        try:
            work(max_jobs=1)
        except KeyboardInterrupt:
            return True
    return False


@pytest.mark.parametrize("for_good", [True, False], ids=["killed", "interrupted"])
def test_a_flow_survives_a_worker_that_stops_at_any_write(db, monkeypatch, for_good):
    monkeypatch.setattr(recovery, "is_stale", lambda *_: True)
    for last_write in range(1, 100):
        first = branch(1)
        last = add(first.output, 100)
        fw_id = submit(Flow([first, last]))
        stopped = work_until(monkeypatch, last_write, for_good)
        if last_write % 2:
            # Nor does it matter if the next one stops as it mends.
            work_until(monkeypatch, 4, True)
        work()
        states = [firework["state"] for firework in db.fireworks.find()]
        assert states == ["COMPLETED"] * 4 * last_write, last_write
        assert db.workflows.count_documents({"state": "COMPLETED", "locked": None}) == last_write
        assert wait_for(fw_id, last.output) == 111
        if not stopped:
            break
    assert 12 < last_write < 99


def test_an_outage_or_ctrl_c_does_not_fail_a_job(db, capfd):
    calls.clear()
    step = raise_once("outage")
    fw_id = submit(step)
    assert (work(), wait_for(fw_id, step.output)) == (2, "done")

    calls.clear()
    step = raise_once("ctrl-c")
    fw_id = submit(step)
    with pytest.raises(KeyboardInterrupt):
        work()
    assert (work(), wait_for(fw_id, step.output)) == (1, "done")
    assert "Traceback" not in capfd.readouterr().err


def test_a_job_that_keeps_losing_its_worker_is_given_up(db, cli, monkeypatch):
    monkeypatch.setattr(recovery, "is_stale", lambda *_: True)
    monkeypatch.setattr(recovery, "MAX_LOSSES", 2)
    fw_id = submit(add(1, 2))
    for state in ("READY", "READY", "FIZZLED"):
        launchpad().checkout_fw(FWorker(), ".")
        cli("campaign", "tick")
        assert db.fireworks.find_one()["state"] == state
    with pytest.raises(HullwardError, match="its worker was lost"):
        wait_for(fw_id, None)
    launchpad().rerun_fw(fw_id)
    assert (work(), wait_for(fw_id, None)) == (1, None)


@job
def watch_own_launch(count):
    """The first `count` different times at which this job's launch was shown to live."""
    times, deadline = set(), time.monotonic() + 30
    while len(times) < count and time.monotonic() < deadline:
        times.add(launchpad().launches.find_one()["state_history"][-1]["updated_on"])
        time.sleep(0.05)
    return sorted(times)


def test_a_running_job_shows_signs_of_life(db, monkeypatch):
    monkeypatch.setenv("HULLWARD_LEASE", "1")
    step = watch_own_launch(4)
    fw_id = submit(step)
    work()
    assert len(wait_for(fw_id, step.output)) == 4


def test_calculations_outlast_a_database_that_goes_away(db, monkeypatch):
    saved, save = [], labelling.save_outcomes

    def away_at_first(finished):
        saved.extend(finished)
        if len(saved) == 1 == len(finished):
            raise AutoReconnect("gone")
        save(finished)

    monkeypatch.setattr(labelling, "save_outcomes", away_at_first)
    run = label.label_structures([bulk("Al")], make_engine("ase", ["Al"], calculator="emt"))
    assert (run.computed, len(run.labels), len(saved)) == (1, 1, 2)


@job
def kill_server(pid):
    calls.append(pid)
    if len(calls) == 1:
        os.kill(pid, 9)
    return "done"


def test_a_worker_outlasts_a_killed_mongod(db, home, capfd):
    calls.clear()
    step = kill_server(server.find(home).process.pid)
    fw_id = submit(step)
    work()
    assert wait_for(fw_id, step.output) == "done"
    assert "Traceback" not in capfd.readouterr().err


def test_only_a_process_of_this_machine_is_known_to_have_ended():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as child:
        child.wait()
    assert not has_ended(this_process())
    assert has_ended(this_process() | {"pid": child.pid})
    assert not has_ended({"host": f"{socket.gethostname()} pid:[1]", "pid": child.pid})
