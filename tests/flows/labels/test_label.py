import contextlib
import json
import subprocess
import sys
import time
from datetime import timedelta

import ase.io
import numpy as np
import psutil
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms

from hullward.db import store
from hullward.db.calculations import ORDINARY, Calculation, labelled_atoms, method_id, save_work
from hullward.db.claims import LEASE, Claims
from hullward.db.structures import load_structures, save_structures
from hullward.engines import make_engine, workers
from hullward.errors import InputError
from hullward.flows.label import LabelMaker, label_structures, split_by_cost
from hullward.flows.run import run_flow
from hullward.schemas import Label
from hullward.schemas.base import now

HULLWARD = [sys.executable, "-c", "from hullward.cli.main import main; main()"]


def coppers(count):
    return [bulk("Cu", "sc", a) for a in np.linspace(3.4, 3.9, count)]


def wait_for(condition, process):
    while not (found := condition()):
        assert process.poll() is None
        time.sleep(0.02)
    return found


def test_labelling_the_same_thousand_again_starts_no_engine(db, troubled, calls, monkeypatch):
    frames = coppers(1000)
    first = label_structures(frames + frames[:5], troubled())
    assert (first.computed, first.reused, len(first.labels), len(calls())) == (1000, 0, 1005, 1000)
    stored = next(labelled_atoms(store.stream(Label, first.labels[7:8])))
    frames[7].calc = EMT()
    assert stored.get_potential_energy() == pytest.approx(frames[7].get_potential_energy())
    assert np.allclose(stored.get_stress(), frames[7].get_stress())

    monkeypatch.setattr(subprocess, "Popen", None)
    again = label_structures(frames[::-1], troubled())
    assert (again.computed, again.reused, len(calls())) == (0, 1000, 1000)


def test_failures_are_stored_with_their_cause_and_stop_nothing(db, troubled, calls, tmp_path):
    frames = [bulk(symbol) for symbol in ("Au", "Pt", "Pd", "Ag")] + coppers(20)
    run = label_structures(frames, troubled(), maker=LabelMaker(timeout=3))
    assert (len(run.labels), run.failed) == (20, {"crash": 3, "timeout": 1})
    failures = {label["formula"]: label for label in db.labels.find({"status": "failed"})}
    assert "no licence" in failures["Pd"]["failure"]["message"]
    assert "non-finite" in failures["Ag"]["failure"]["message"]
    assert not any("energy" in label for label in failures.values())

    assert label_structures(frames, troubled()).computed == 0
    label_structures(frames[2:3], troubled(), maker=LabelMaker(retry=True))
    assert db.labels.find_one({"formula": "Pd"})["failure"]["attempts"] == 2
    (tmp_path / "healed").touch()
    healed = label_structures(frames, troubled(), maker=LabelMaker(retry=True))
    assert (healed.computed, len(healed.labels)) == (4, 24)
    assert db.labels.count_documents({"failure": {"$exists": True}}) == 0
    for label in Label.objects:
        label.validate()


def test_a_relaxation_leaves_static_labels_on_its_end_and_its_path(db, troubled):
    run = label_structures([bulk("Cu", a=4.3)], troubled(), "volume", LabelMaker(every=1))
    label = store.load(Label, run.labels[0])
    assert len(label.path) == label.steps - 2 > 0
    reached = list(load_structures([*label.path, label.final_structure]))
    assert reached[-1].get_volume() == pytest.approx(3.59**3 / 4, rel=0.01)
    assert label_structures(reached, troubled()).computed == 0
    assert db.origins.count_documents({"parent": label.structure}) == len(reached)


@pytest.mark.parametrize(("pause", "runs"), [(0.0, 3), (0.3, 1)])
def test_a_stored_relaxation_gives_its_steps_and_a_dear_one_is_not_repeated(
    db, troubled, calls, tmp_path, pause, runs
):
    start, engine = [bulk("Cu", a=4.6)], troubled(pause, max_stress=1e-6)
    # The time that a worker takes to load its calculator must not make the relaxation a dear one.
    label_structures([bulk("Al")], engine)
    (tmp_path / "calls").write_text("")
    (identity,) = label_structures(start, engine, "volume").labels
    first = store.load(Label, identity)
    volumes = np.array(calls(), float)
    assert first.steps == len(volumes) > 4
    for every in (2, 2, 1, 1):
        label_structures(start, engine, "volume", LabelMaker(every=every))
        label = store.load(Label, identity)
        path = list(load_structures(label.path))
        assert [atoms.get_volume() for atoms in path] == pytest.approx(volumes[every:-1:every])
        assert (label.energy, label.final_structure) == (first.energy, first.final_structure)
    stored = label_structures(path, engine).atoms()
    assert len(calls()) == runs * first.steps
    assert [a.get_potential_energy() for a in stored] == pytest.approx(
        list(map(EMT().get_potential_energy, path))
    )


def test_a_calculation_that_is_killed_from_outside_runs_again(db, troubled, calls, tmp_path):
    frames = [bulk("Ni"), bulk("Cu")]
    run = label_structures(frames, troubled())
    assert (run.failed, run.computed, len(calls())) == ({"killed": 1}, 2, 3)
    (tmp_path / "healed").touch()
    again = label_structures(frames, troubled())
    assert (again.failed, again.computed, len(again.labels)) == ({}, 1, 2)


def test_small_batches_share_their_workers_until_the_settings_change(db, troubled, monkeypatch):
    monkeypatch.setenv("HULLWARD_CORES", "1")
    started, start = [], workers._Worker._start
    monkeypatch.setattr(workers._Worker, "_start", lambda self: (start(self), started.append(self.process)))
    for atoms in coppers(3):
        assert label_structures([atoms], troubled()).computed == 1
    assert len(started) == 1
    monkeypatch.setenv("A_CALCULATORS_OWN_SETTING", "1")
    label_structures([bulk("Cu")], troubled())
    assert len(started) == 2 and started[0].poll() is not None
    label_structures([bulk("Cu")], troubled(pause=0.001))
    assert len(started) == 3


def test_the_output_lines_up_with_the_input_and_keeps_its_keys(db, troubled, cli, tmp_path):
    frames = [bulk(symbol, cubic=True) for symbol in ("Cu", "Pd", "Cu", "Al")]
    frames[2].translate(frames[2].cell[0])
    frames[3].rattle(0.05, seed=1)
    frames[3].set_constraint(FixAtoms([1]))
    for number, atoms in enumerate(frames):
        atoms.info = {
            "name": f"run {number}",
            "label": "bulk",
            "source": "thesis",
            "temperature": 300 + number,
        }
        atoms.info["free_energy"] = 99.0
        atoms.new_array("layer", np.arange(4))
    ase.io.write(tmp_path / "in.xyz", frames)
    engine = troubled()
    options = ["--calculator", engine.calculator, "--set", f"arguments={json.dumps(engine.arguments)}"]
    cli("label", tmp_path / "in.xyz", *options, "--task", "positions", "--out", tmp_path / "out.xyz")

    written = ase.io.read(tmp_path / "out.xyz", ":")
    for given, atoms in zip(frames, written, strict=True):
        del given.info["free_energy"]
        assert given.info.items() <= atoms.info.items() and atoms.arrays["layer"].tolist() == [0, 1, 2, 3]
    assert (written[1].info["failure"], written[1].calc) == ("crash", None)
    for atoms in (written[0], *written[2:]):
        assert "free_energy" not in atoms.calc.results
        assert atoms.get_potential_energy() == pytest.approx(EMT().get_potential_energy(atoms), abs=1e-6)
    moved = np.linalg.norm(written[3].positions - frames[3].positions, axis=1)
    assert moved[1] < 1e-7 and moved[[0, 2, 3]].min() > 0.01
    assert written[3].constraints[0].index.tolist() == [1]
    assert (
        "is an input"
        in cli("label", tmp_path / "in.xyz", *options, "--out", tmp_path / "in.xyz", fails=True).output
    )


def test_an_open_structure_is_computed_as_open_or_refused_before_any_work(db, troubled):
    periodic = bulk("Cu", cubic=True)
    cluster = periodic.copy()
    cluster.pbc = False
    energies = [
        atoms.get_potential_energy() for atoms in label_structures([periodic, cluster], troubled()).atoms()
    ]
    assert energies == pytest.approx([EMT().get_potential_energy(atoms) for atoms in (periodic, cluster)])
    assert db.labels.count_documents(ORDINARY) == 1
    with pytest.raises(
        InputError, match="structure 2: the engine qe cannot compute a structure that is not periodic"
    ):
        label_structures([periodic, cluster], make_engine("qe", ["Cu"]))
    assert db.labels.count_documents({}) == 2


def test_batches_follow_cost_and_jobs_do_not_grow_with_them(db, troubled):
    costs = dict(zip("abcde", [1, 9, 4, 3, 20], strict=True))
    assert list(split_by_cost(costs, 10)) == [["e"], ["b"], ["c", "d", "a"]]
    engine = troubled()

    def job(count):
        calculations = [Calculation(s, method_id(engine)) for s in save_structures(coppers(count))]
        return LabelMaker(batch_hours=10.5 * engine.cost(bulk("Cu")) / 3600).make(
            save_work([engine], calculations)
        )

    assert len(job(30).to_json()) == len(job(300).to_json())
    assert run_flow(job(30)).computed == 30
    assert db.jobs.count_documents({"name": "label_batch"}) == 3


def test_overlapping_atoms_are_named_before_any_work(db, troubled, calls):
    clash = bulk("Cu", cubic=True)
    clash.positions[2] = clash.cell[0] - 0.1
    with pytest.raises(InputError, match=r"structure 3: atoms 1 \(Cu\) and 3 \(Cu\) overlap"):
        label_structures([*coppers(2), clash], troubled())
    assert not calls() and db.structures.count_documents({}) == 0


def test_two_commands_at_once_compute_each_label_once(db, troubled, calls, tmp_path):
    engine = troubled(pause=0.1)
    ase.io.write(tmp_path / "in.xyz", coppers(30))
    options = ["--calculator", engine.calculator, "--set", f"arguments={json.dumps(engine.arguments)}"]
    with subprocess.Popen([*HULLWARD, "label", tmp_path / "in.xyz", *options]) as other:
        wait_for(calls, other)
        run = label_structures(ase.io.read(tmp_path / "in.xyz", ":"), engine)
    assert other.returncode == 0
    assert len(run.labels) == len(calls()) == len(set(calls())) == 30


def test_the_claim_of_a_silent_machine_lapses(db):
    for label, age in {"fresh": timedelta(0), "stale": 2 * LEASE}.items():
        db.claims.insert_one(
            {"_id": label, "host": "elsewhere", "pid": 1, "owner": "x", "renewed": now() - age}
        )
    with Claims() as claims:
        assert claims.take(["fresh", "stale", "free"]) == {"stale", "free"}
    assert db.claims.distinct("_id") == ["fresh"]


def test_a_kill_loses_only_the_calculation_in_flight_and_leaves_no_pw_x(db, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HULLWARD_CORES", "1")
    monkeypatch.setenv("HULLWARD_SCRATCH", str(tmp_path / "scratch"))
    ase.io.write(tmp_path / "in.xyz", [bulk("Si", a=a) for a in (5.3, 5.4, 5.5)])
    command = ["label", tmp_path / "in.xyz", "--preset", "coarse", "--set", "ecutwfc=14"]
    with subprocess.Popen([*HULLWARD, *command]) as process:

        def solvers():
            with contextlib.suppress(psutil.NoSuchProcess):
                return [p for p in psutil.Process(process.pid).children(recursive=True) if p.name() == "pw.x"]

        wait_for(lambda: db.labels.count_documents({}), process)
        # Stopped, it cannot end by finishing.
        wait_for(solvers, process)[0].suspend()
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(family, 4)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    assert list((tmp_path / "scratch").iterdir()) == []

    kept = db.labels.count_documents({"status": "done"})
    assert f"{3 - kept} computed, {kept} reused" in cli(*command, "--out", tmp_path / "out").output
    assert len(ase.io.read(tmp_path / "out/labels.extxyz", ":")) == db.labels.count_documents({}) == 3


def test_an_edited_calculator_keeps_its_labels_only_while_it_gives_them(db, tmp_path, monkeypatch):
    code = "from ase.calculators.lj import LennardJones\ndef make(): return LennardJones(sigma={})  # {}\n"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HULLWARD_CORES", "1")

    def label(sigma, comment, **options):
        (tmp_path / "edited.py").write_text(code.format(sigma, comment))
        return label_structures(coppers(5), make_engine("ase", [], calculator="edited:make", **options))

    first = label(2.5, "first")
    assert label(2.5, "another comment").reused == 5
    with pytest.raises(InputError, match="no longer gives its stored label of Cu"):
        label(2.6, "a larger atom")
    revised = label(2.6, "a larger atom", revision=2)
    assert revised.computed == 5
    assert revised.atoms()[0].get_potential_energy() < first.atoms()[0].get_potential_energy() - 0.1


def test_a_charge_or_spin_counts_under_the_keys_of_other_programs(db):
    keys = [{}, {"charge": 1}, {"total_charge": 1}, {"spin": 3}, {"total_spin": 3}, {"spin_multiplicity": 3}]
    frames = coppers(1) * len(keys)
    ids = save_structures(ase.Atoms(atoms, info=info) for atoms, info in zip(frames, keys, strict=True))
    assert [ids.index(each) for each in ids] == [0, 1, 1, 3, 3, 3]
    with pytest.raises(InputError, match="charge and total_charge differ"):
        save_structures([ase.Atoms(frames[0], info={"charge": 0, "total_charge": 1})])
