import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.phonons import Phonons
from scipy.special import erfc

from hullward.engines import make_engine
from hullward.engines.espresso.charges import FreeAtom, _core_density, deformation_charges
from hullward.engines.espresso.properties import gap_between
from hullward.thermo.phonons import solve_phonons, stability, supercells


def gaussian(atoms, centre, electrons, width=0.5, shape=(36, 36, 48)):
    offsets = np.indices(shape).transpose(1, 2, 3, 0) / shape - atoms.cell.scaled_positions(
        np.array([centre])
    )
    squares = (((offsets - offsets.round()) @ atoms.cell.array) ** 2).sum(axis=-1)
    return electrons * np.exp(-squares / (2 * width**2)) / (2 * np.pi * width**2) ** 1.5


def test_charges_of_two_gaussians_match_the_integrals():
    atoms = Atoms("HH", [(0, 0, 0), (0, 0, 1.4)], cell=[6, 6, 8], pbc=True)
    free = {"H": FreeAtom.from_box(atoms, gaussian(atoms, (0, 0, 0), 1))}
    density = gaussian(atoms, (0, 0, 0), 0.6) + gaussian(atoms, (0, 0, 1.4), 1.4)
    hirshfeld, voronoi = deformation_charges(atoms, density, free)
    # Of what moves from one Gaussian to the other, the tails beyond the midplane count against it.
    assert voronoi == pytest.approx(0.4 * (1 - erfc(0.7 / 0.5 / 2**0.5)) * np.array([1, -1]), abs=2e-3)
    z = np.linspace(-4, 5.4, 2000)
    left, right = (np.exp(-((z - centre) ** 2) / 0.5) / (0.5 * np.pi) ** 0.5 for centre in (0, 1.4))
    expected = np.trapezoid(0.4 * (left - right) * left / (left + right), z)
    assert hirshfeld == pytest.approx([expected, -expected], abs=2e-3)


@pytest.mark.parametrize(("number", "electrons"), [(9, 2), (13, 10), (53, 46), (82, 68)])
def test_a_model_core_holds_its_electrons(number, electrons):
    r = np.geomspace(1e-5, 6, 5000)
    assert np.trapezoid(4 * np.pi * r**2 * _core_density(number, electrons, r), r) == pytest.approx(
        electrons, rel=1e-3
    )


def test_gaps():
    bands = np.array([[[-1.0, 2.0, 3.0]], [[0.5, 2.5, 2.8]]])
    assert gap_between(bands, 2) == 1.5
    assert gap_between(bands, 3) == 0
    assert gap_between(np.concatenate([bands, bands + 10], axis=1), 1) == 1.5
    assert gap_between(np.array([[[-1.0, 0.2]], [[0.5, 2.5]]]), 2) == 0


def phonons(atoms, repeats):
    engine = make_engine("ase", [], calculator="emt")
    atoms = engine.run(atoms, "volume").atoms
    return atoms, solve_phonons(
        atoms, repeats, [engine.static(cell).forces for cell in supercells(atoms, repeats)]
    )


def test_phonons_agree_with_ases(tmp_path):
    atoms, ours = phonons(bulk("Cu"), 2)
    theirs = Phonons(
        atoms, EMT(), supercell=(2, 2, 2), delta=0.02, name=tmp_path / "phonons", use_mean_minimum_images=True
    )
    theirs.run()
    theirs.read()
    at_l = theirs.band_structure(np.full((1, 3), 0.5))[0] * 241.799
    verdict = stability(ours)
    assert verdict["verdict"] == "stable on a 2×2×2 grid"
    assert verdict["lowest_frequency"] == pytest.approx(at_l.min(), rel=0.01)


def test_simple_cubic_copper_is_unstable():
    assert stability(phonons(bulk("Cu", "sc", 2.4), 2)[1])["verdict"] == "unstable"
