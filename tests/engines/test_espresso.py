"""Quantum ESPRESSO itself, on the smallest cells that show each point."""

import re
import shlex
import shutil

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from hullward.engines import CalculationError, make_engine
from hullward.engines.espresso import engine as espresso
from hullward.engines.espresso.kpoints import Grid
from hullward.engines.espresso.pseudopotentials import read_library
from hullward.engines.spins import starting_moments
from hullward.errors import InputError, ProgramError
from hullward.io.structures import read_structures


def quick(*elements, **options):
    return make_engine(
        "qe", elements, "screening", **{"ecutwfc": 14, "ecutrho": 80, "kspacing": 0.7} | options
    )


def test_the_xml_agrees_with_the_printed_output_as_ase_reads_it(tmp_path):
    atoms = bulk("Si")
    atoms.set_cell(atoms.cell @ [[1.03, 0.02, 0.01], [0, 0.98, 0.04], [0, 0, 1]], scale_atoms=True)
    atoms.positions[1] += 0.05
    result = quick("Si").solve(atoms, tmp_path, Grid((2, 2, 2))).result(atoms)
    [printed] = read_structures([tmp_path / "output.txt"])
    assert printed.get_potential_energy() == pytest.approx(result.energy, abs=1e-4)
    assert np.allclose(printed.get_forces(), result.forces, atol=1e-4)
    assert np.allclose(printed.get_stress(), result.stress, atol=1e-5)
    assert printed.info["program"] == result.program == "Quantum ESPRESSO 7.5"
    assert printed.info["settings"]["ecutwfc"] == "14.0000"
    assert {"functional", "smearing"} <= printed.info["settings"].keys()
    assert list(printed.info["pseudopotentials"]) == ["Si"]

    text = (tmp_path / "output.txt").read_text()
    (tmp_path / "cut.out").write_text(text[: text.index("Computing stress")])
    with pytest.raises(InputError, match="did not finish"):
        read_structures([tmp_path / "cut.out"])


def test_a_stalled_scf_is_retried_with_the_same_result(monkeypatch):
    engine = quick("Si", scf_tolerance=1e-9)
    expected = engine.static(bulk("Si")).energy
    hopeless = {"electron_maxstep": 1}
    monkeypatch.setattr(espresso, "_SOLVERS", (hopeless, espresso._SOLVERS[2]))
    assert engine.static(bulk("Si")).energy == pytest.approx(expected, abs=1e-6)
    monkeypatch.setattr(espresso, "_SOLVERS", (hopeless,))
    with pytest.raises(CalculationError) as failure:
        engine.static(bulk("Si"))
    assert failure.value.cause == "unconverged"


def test_oxygen_is_a_triplet():
    pair = Atoms("O2", [(0, 0, 0), (0, 0, 1.23)], magmoms=[1, 1], cell=[4.5, 4.5, 5.5], pbc=True)
    result = quick("O", ecutwfc=25, ecutrho=120, kspacing=2, scf_tolerance=1e-4).static(pair)
    assert result.properties["magnetization"] == pytest.approx(2, abs=0.05)


def test_silicon_has_its_indirect_gap_and_aluminium_none():
    assert quick("Si", kspacing=0.45).run(bulk("Si", a=5.47), "gap").properties["gap"] == pytest.approx(
        0.6, abs=0.08
    )
    assert quick("Al", kspacing_pure_metal=1).run(bulk("Al"), "gap").properties["gap"] == 0


def test_charges_of_an_ionic_crystal():
    found = quick("Mg", "S", ecutwfc=16, ecutrho=64).run(bulk("MgS", "rocksalt", 5.23), "charges").properties
    # Bader charges of the alkaline earth chalcogenides lie near 1.6; the other two near a quarter of that.
    assert found["bader"] == pytest.approx([1.65, -1.65], abs=0.12)
    for kind in ("hirshfeld", "voronoi"):
        assert 0.15 < found[kind][0] < 0.7
        assert sum(found[kind]) == pytest.approx(0, abs=1e-3)


def test_a_users_own_program_launcher_and_pseudopotentials(tmp_path, monkeypatch):
    expected = quick("Si").static(bulk("Si")).energy
    folder = tmp_path / "it's mine"
    folder.mkdir()
    shutil.copy(espresso.library().members["Si"].file, folder / "silicon.UPF")
    monkeypatch.setenv("HULLWARD_PW_COMMAND", shlex.join(espresso.command()))
    monkeypatch.setenv("HULLWARD_MPI_COMMAND", "env OMPI_MCA_btl=self OMPI_MCA_pml=ob1")
    monkeypatch.setenv("HULLWARD_PSEUDO_DIR", str(folder))
    assert quick("Si").static(bulk("Si")).energy == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match="no cutoffs are known"):
        make_engine("qe", ["Si"])
    with pytest.raises(ProgramError, match="no pseudopotential for C, O"):
        quick("Si", "O", "C")
    text = (folder / "silicon.UPF").read_text()
    (tmp_path / "si.upf").write_text(re.sub(r'functional="[^"]*"', 'functional="SLA PW PSX PSC"', text))
    with pytest.raises(ProgramError, match="made for the functional"):
        read_library(tmp_path)
    monkeypatch.setenv("HULLWARD_PW_COMMAND", str(tmp_path / "pw.x"))
    with pytest.raises(ProgramError, match=r"pw\.x was not found.*pw_command"):
        quick("Si")


def test_one_cutoff_serves_the_whole_set_of_elements():
    cutoffs = {
        (elements, preset): (engine.ecutwfc, engine.ecutrho)
        for elements in ("Mg Al", "Mg Al O", "Fe O")
        for preset in ("accurate", "screening")
        for engine in [make_engine("qe", elements.split(), preset)]
    }
    assert cutoffs["Mg Al", "accurate"] == (30, 240)
    assert cutoffs["Mg Al O", "accurate"] == (50, 400)
    assert cutoffs["Mg Al", "screening"] == cutoffs["Mg Al O", "screening"] == (40, 160)
    assert cutoffs["Fe O", "accurate"] == cutoffs["Fe O", "screening"] == (90, 1080)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kspacin": 1}, "nearest is 'kspacing'"),
        ({"ecutwfc": "high"}, "positive number"),
        ({"ecutrho": 20}, "4 times"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        quick("Si", **options)


@pytest.mark.parametrize(
    ("formula", "total"),
    [
        ("Fe", 4),
        ("Cu", 0),
        ("CuO", 2),
        ("MgO", 0),
        ("F2", 0),
        ("AlNaK2F6", 0),
        ("NaAlCa2O6", 4),
        ("NFAl2Ca6", 0),
    ],
)
def test_spin_where_the_elements_need_it(formula, total):
    assert starting_moments(Atoms(formula)).sum() == pytest.approx(total)
