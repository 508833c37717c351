"""What LabelMaker takes and gives, locally and through FireWorks."""

import os
import subprocess

import bson
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from jobflow import Flow
from pymatgen.core import Lattice, Molecule, Species, Structure

from hullward.crystals.extras import extras
from hullward.db.structures import save_structure_list, save_structures
from hullward.engines import make_engine
from hullward.errors import InputError
from hullward.flows.inputs import carried, given_structures
from hullward.flows.label import Labelled, LabelMaker
from hullward.flows.launch.job_store import job_store, resolve
from hullward.flows.launch.pad import launchpad
from hullward.flows.launch.submit import submit, wait_for
from hullward.flows.launch.worker import work
from hullward.flows.run import run_flow


@pytest.fixture
def emt():
    return make_engine("ase", ["Au", "Cu"], calculator="emt")


@pytest.fixture
def worker():
    """A worker pins its settings in the environment."""
    before = set(os.environ)
    yield work
    for name in set(os.environ) - before:
        del os.environ[name]


def gold(a=4.0):
    return Structure.from_ase_atoms(bulk("Au", a=a))


def test_it_takes_every_form_of_structure_in_order_and_writes_nothing(db, emt):
    (stored,) = save_structures([bulk("Au", a=4.2)])
    listed = save_structure_list([bulk("Au", a=4.3), bulk("Au", a=4.0)])
    before = {name: db[name].count_documents({}) for name in db.list_collection_names()}
    job = LabelMaker(engine=emt).make([gold(), bulk("Au", a=4.1), stored, listed])
    assert {name: db[name].count_documents({}) for name in db.list_collection_names()} == before

    run = run_flow(job)
    assert isinstance(run, Labelled) and (run.asked, run.computed, run.done) == (4, 4, 4)
    expected = [EMT().get_potential_energy(bulk("Au", a=a)) for a in (4.0, 4.1, 4.2, 4.3, 4.0)]
    assert [atoms.get_potential_energy() for atoms in run.atoms()] == pytest.approx(expected)
    for single in (gold(), bulk("Au", a=4.0), run.structures[0]):
        assert run_flow(LabelMaker(engine=emt).make(single)).labels == run.labels[:1]
    assert run_flow(LabelMaker(engine=emt).make([])).labels == []


def test_one_of_our_jobs_feeds_the_next_its_relaxed_structures(db, emt):
    relaxed = LabelMaker(engine=emt, task="full").make([gold(4.2), bulk("Cu", a=3.7)])
    again = LabelMaker(engine=emt).make([relaxed.output, gold(4.4)])
    run = run_flow(Flow([relaxed, again], output=again.output))
    assert (run.computed, run.reused) == (1, 2)
    assert [(4 * atoms.get_volume()) ** (1 / 3) for atoms in run.atoms()] == pytest.approx(
        [4.06, 3.59, 4.4], abs=0.01
    )


@pytest.mark.filterwarnings("ignore")
def test_an_atomate2_job_feeds_ours_through_fireworks(db, emt, worker, tmp_path, monkeypatch):
    from atomate2.ase.jobs import LennardJonesRelaxMaker

    monkeypatch.chdir(tmp_path)
    theirs = LennardJonesRelaxMaker(calculator_kwargs={"sigma": 2.6, "epsilon": 0.4}, relax_cell=True).make(
        gold(4.3)
    )
    ours = [LabelMaker(engine=emt).make(given) for given in (theirs.output, theirs.output.structure)]
    flow = Flow([theirs, *ours], output=[theirs.output.structure, *(job.output for job in ours)])
    fw_id = submit(flow)
    worker(["analysis", "dft"])
    structure, first, second = wait_for(fw_id, flow.output)
    assert structure.volume < 0.95 * gold(4.3).volume
    assert first.labels == second.labels and first.computed + second.computed == 1
    (atoms,) = first.atoms()
    assert atoms.get_potential_energy() == pytest.approx(EMT().get_potential_energy(structure.to_ase_atoms()))


def test_a_firework_has_one_size_for_any_number_of_structures(db, emt):
    def size(count):
        job = LabelMaker(engine=emt).make([bulk("Cu", a=3.5 + step / 1e4) for step in range(count)])
        return len(bson.encode(db.fireworks.find_one({"fw_id": submit(job)})))

    assert size(2) == size(300)


def test_our_own_potential_needs_no_worker_process(db, shared, monkeypatch):
    engine = make_engine("mtp", ["Cu"], files=shared / "mtp-conformance/cubic_06.mtp", order="Cu")
    frames = [bulk("Cu", a=a, cubic=True) for a in np.linspace(3.4, 3.8, 50)]
    monkeypatch.setattr(subprocess, "Popen", None)
    labelled = run_flow(LabelMaker(engine=engine).make(frames)).atoms()
    assert [a.get_potential_energy() for a in labelled] == pytest.approx(
        [engine.run(a).energy for a in frames]
    )


def test_all_that_a_pymatgen_structure_states_arrives():
    species = [Species("Fe", 3, spin=4), Species("O", -2)]
    structure = Structure(Lattice.hexagonal(3, 5), species, [(0, 0, 0), (1 / 3, 2 / 3, 0.5)])
    structure.add_site_property("selective_dynamics", [[False] * 3, [False, True, True]])
    structure.properties["name"] = "my oxide"
    (atoms,) = given_structures(carried(structure))
    assert (atoms.get_initial_magnetic_moments().tolist(), atoms.info["name"]) == ([4, 0], "my oxide")
    assert extras(atoms) == {"fixed": [[True] * 3, [True, False, False]]}
    structure.set_charge(-1)
    assert given_structures(carried(structure))[0].info["charge"] == -1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            [bulk("Au"), Structure(Lattice.cubic(3), [{"Au": 0.5, "Cu": 0.5}], [(0, 0, 0)])],
            "structure 2: .*partial",
        ),
        (Molecule(["Au"], [(0, 0, 0)]), "no cell"),
        ({"energy": 1}, "not dict"),
        (None, "not NoneType"),
        ("POSCAR", "no structure, and no list of structures, with the id 'POSCAR'"),
    ],
)
def test_what_is_no_structure_is_named(db, emt, given, message):
    with pytest.raises(InputError, match=message):
        run_flow(LabelMaker(engine=emt).make(given))


@pytest.mark.filterwarnings("ignore")
def test_jobflows_own_workflow_carries_structures_to_fireworks_own_rockets(db, emt, tmp_path, monkeypatch):
    from fireworks.core.rocket_launcher import launch_rocket
    from jobflow import SETTINGS
    from jobflow.managers.fireworks import flow_to_workflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SETTINGS, "JOB_STORE", job_store())
    held = bulk("Cu", cubic=True)
    held.rattle(0.05, seed=1)
    held.set_constraint(FixAtoms([0]))
    held.info["name"] = "2020-01-01"
    relaxed = LabelMaker(engine=emt, task="positions").make([gold(), held])
    again = LabelMaker(engine=emt).make([relaxed.output, gold(4.4)])
    launchpad().add_wf(flow_to_workflow(Flow([relaxed, again])))
    while launch_rocket(launchpad(), strm_lvl="ERROR"):
        pass
    run = resolve(again.output)
    assert run.done == 3 and db.fireworks.distinct("state") == ["COMPLETED"]
    assert run.atoms()[1].positions[0] == pytest.approx(held.positions[0])
