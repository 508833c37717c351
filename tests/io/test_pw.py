"""What pw.x really prints, against the XML file of the same run."""

import subprocess
from xml.etree import ElementTree

import ase.io
import numpy as np
import pytest
from ase.units import Hartree

from hullward.engines.espresso.installation import command, library
from hullward.errors import InputError
from hullward.io.structures import Reading, read_structures


@pytest.fixture
def run(tmp_path):
    """Runs two hydrogen atoms, far from converged, and gives the output and the XML's energy."""

    def output(name, system="", control="", cards=""):
        file = library().members["H"].file
        (tmp_path / "pw.in").write_text(
            f"&control pseudo_dir='{file.parent}', outdir='.', tprnfor=.true., {control} /\n"
            f"&system ibrav=0, nat=2, ntyp=1, ecutwfc=12, {system} /\n"
            "&electrons conv_thr=1e-5 /\n&ions /\n&cell /\n"
            f"ATOMIC_SPECIES\nH1 1.0 {file.name}\nK_POINTS automatic\n1 1 1 0 0 0\n"
            "CELL_PARAMETERS angstrom\n2.6 0 0\n0.3 2.7 0\n0.2 0.4 2.8\n"
            f"ATOMIC_POSITIONS angstrom\nH1 0 0 0\nH1 0.9 0.6 0.5\n{cards}\n"
        )
        with (tmp_path / name).open("w") as out:
            subprocess.run(
                [*command(), "-in", "pw.in"], cwd=tmp_path, stdout=out, stderr=subprocess.DEVNULL, check=False
            )
        root = ElementTree.parse(tmp_path / "pwscf.xml")
        return tmp_path / name, float(root.findtext("output/total_energy/etot")) * Hartree

    return output


def test_a_relaxation_of_the_cell_reads_as_ase_reads_it(run, read):
    file, _ = run("relax.out", control="calculation='vc-relax', nstep=3")
    ours, theirs = read_structures([file], Reading(all_steps=True)), ase.io.read(file, ":", "espresso-out")
    assert len(ours) == len(theirs) == 3
    for one, other in zip(ours, theirs, strict=True):
        assert one == other
        assert one.get_potential_energy() == other.get_potential_energy()
        assert np.allclose(one.get_forces(), other.get_forces(), atol=1e-10)
        assert np.allclose(one.get_stress(), other.get_stress(), atol=1e-10)
    text = file.read_text()
    for place in ("Forces acting", "type  1   force =", "total   stress"):
        cut = text[: text.rindex(place) + 22 * place.startswith("t")]
        assert len(read(cut, "cut.out", all_steps=True)) == 2
    with pytest.raises(InputError, match="did not finish"):
        read(cut, "cut.out")


def test_a_hybrid_has_its_energy_with_exact_exchange(run, read):
    file, energy = run("hybrid.out", "input_dft='pbe0', exx_fraction=0.3")
    [atoms] = read_structures([file])
    assert atoms.get_potential_energy() == pytest.approx(energy, abs=1e-4)
    assert float(atoms.info["settings"]["exx_fraction"]) == 0.3
    text = file.read_text()
    with pytest.raises(InputError, match="no structure with a converged energy"):
        read(text[: text.index("!!")], "cut.out", all_steps=True)


def test_a_charge_or_a_u_is_another_method(db, cli, run):
    smearing = "occupations='smearing', degauss=0.02, "
    runs = [
        run("plain.out", smearing),
        run("charged.out", smearing + "tot_charge=1"),
        run("u2.out", smearing, cards="HUBBARD ortho-atomic\nU H1-1s 2"),
        run("u4.out", smearing, cards="HUBBARD ortho-atomic\nU H1-1s 4"),
    ]
    cli("import", *(file for file, _ in runs))
    assert sorted(db.labels.distinct("energy")) == pytest.approx(
        sorted(energy for _, energy in runs), abs=1e-4
    )
    assert len(db.labels.distinct("method")) == 4
    assert db.methods.distinct("settings.charge") == [1]
