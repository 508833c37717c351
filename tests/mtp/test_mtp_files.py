from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from hypothesis import given
from hypothesis import strategies as st

from hullward.errors import InputError
from hullward.mtp import MTPCalculator, Potential, read_cfg, read_mtp, write_cfg


def same(a, b):
    first, second = a.to_arrays(), b.to_arrays()
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def test_a_potential_reads_back_bit_for_bit(fitted, random_potential, tmp_path):
    for potential, name in ((fitted, "a.almtp"), (random_potential(2), "b.mtp")):
        potential.write(tmp_path / name)
        # MLIP's format has no place for the uncertainties, which only the arrays keep.
        assert same(read_mtp(tmp_path / name), replace(potential, error_factor=None))
        assert same(Potential.from_arrays(potential.to_arrays()), potential)


def test_a_file_saved_on_windows_is_the_same(random_potential, tmp_path):
    potential, path = random_potential(8), tmp_path / "a.mtp"
    potential.write(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n"))
    assert same(read_mtp(path), potential)


@pytest.mark.parametrize("level", [2, 10, 24])
def test_lammps_gives_the_same_numbers(fitted, random_potential, triclinic, program, tmp_path, level):
    potential = fitted if level == 10 else random_potential(level)
    name = "pot.almtp" if level == 10 else "pot.mtp"
    atoms = triclinic * 2
    atoms.rattle(0.05, seed=0)
    if level == 10:  # A pair deep in the repulsive core.
        atoms.positions[1] = atoms.positions[0] + [0.6, 0.6, 0.4]
    atoms.wrap()
    potential.write(tmp_path / name)
    ase.io.write(tmp_path / "data", atoms, format="lammps-data", specorder=potential.elements)
    (tmp_path / "in").write_text(
        f"units metal\nread_data data\n{potential.lammps_input(name)}"
        "dump 1 all custom 1 forces fx fy fz\ndump_modify 1 sort id format float %.14g\n"
        "thermo_style custom pe pxx pyy pzz pyz pxz pxy\nrun 0\n"
        'print "$(pe) $(pxx) $(pyy) $(pzz) $(pyz) $(pxz) $(pxy)" file totals\n'
    )
    program("lammps", "lmp_serial", "-in", "in")
    energy, *pressures = np.loadtxt(tmp_path / "totals")
    (ours,) = potential.predict([atoms])
    assert abs(ours.energy - energy) / len(atoms) < 1e-10
    np.testing.assert_allclose(ours.forces, np.loadtxt(tmp_path / "forces", skiprows=9), atol=1e-9)
    np.testing.assert_allclose(ours.stress, -np.array(pressures) / 1.6021765e6, atol=1e-9)


def test_mlp_reads_our_files_and_we_read_its(fitted, triclinic, program, tmp_path):
    frames = [triclinic, Atoms("AlCu", [[0, 0, 0], [0.3, 0, 2.4]])]
    fitted.write(tmp_path / "pot.mtp")
    write_cfg(tmp_path / "in.cfg", frames, fitted.elements)
    program("mlip", "mlp", "calculate_efs", "pot.mtp", "in.cfg", "--output_filename=out.cfg")
    (path,) = tmp_path.glob("out.cfg*")
    theirs = list(read_cfg(path, fitted.elements))
    for ours, atoms in zip(fitted.predict(frames), theirs, strict=True):
        assert ours.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-9)
        np.testing.assert_allclose(ours.forces, atoms.get_forces(), atol=1e-6)
    np.testing.assert_allclose(MTPCalculator(fitted).get_stress(triclinic), theirs[0].get_stress(), atol=1e-6)


def test_labels_read_back(training, tmp_path):
    write_cfg(tmp_path / "a.cfg", training[:5], ["Cu", "Al"])
    for ours, back in zip(training[:5], read_cfg(tmp_path / "a.cfg", ["Cu", "Al"]), strict=True):
        assert back == ours
        for name, value in ours.calc.results.items():
            np.testing.assert_allclose(back.calc.results[name], value, rtol=1e-14)


@given(
    st.lists(st.sampled_from(["Na", "N"]), min_size=1, max_size=4),
    st.sets(st.sampled_from(["energy", "forces", "stress"])),
    st.sampled_from([str, str.lower, str.upper, lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n")]),
    st.integers(0, 1000),
)
def test_any_cfg_reads_back_however_it_is_saved(tmp_path_factory, symbols, names, saved, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "any.cfg"
    atoms = Atoms(symbols, rng.normal(size=(len(symbols), 3)), cell=rng.normal(size=(3, 3)), pbc=True)
    shapes = {"energy": None, "forces": (len(atoms), 3), "stress": 6}
    labels = {name: rng.normal(size=shapes[name]) for name in sorted(names)}
    atoms.calc = SinglePointCalculator(atoms, **labels)
    write_cfg(path, [atoms], ["Na", "N"])
    path.write_bytes(saved(path.read_text()).encode())
    [back] = read_cfg(path, ["Na", "N"])
    assert back == atoms
    assert set(back.calc.results if back.calc else ()) == names
    for name, value in labels.items():
        np.testing.assert_allclose(back.calc.results[name], value, rtol=1e-14)


@pytest.mark.parametrize("name", ["a.mtp", "a.almtp"])
def test_every_truncation_is_refused(fitted, tmp_path, name):
    path = tmp_path / name
    fitted.write(path)
    whole = path.read_bytes()
    start = max(0, whole.find(b"#MVS") + 1)
    for length in [*np.linspace(start, len(whole) - 2, 150, dtype=int), *range(start, start + 40)]:
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=name):
            read_mtp(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RBChebyshev", "RBTaylor", "Only RBChebyshev"),
        ("1.1.0", "2.0.0", "version = 1.1.0"),
        ("\tradial_funcs", "magnetic_basis_type = BChebyshev\n\tradial_funcs", "Magnetic"),
        ("mapping = {0,", "mapping = {99,", "not defined"),
        ("times = {{0, 0,", "times = {{17, 0,", "not defined"),
        ("min_dist = 1.5", "min_dist = 7", "must exceed"),
        ("scaling = 0.004", "scaling = nan", "not finite"),
        ("species_count", "version = 1.1.0\nspecies_count", "more than one potential"),
        ("1-0\n", "1-1\n", "each pair of species"),
        ("hullward_Al_Cu", "MTP1m", "does not name its 2 species"),
    ],
)
def test_unsupported_potentials_are_refused(random_potential, tmp_path, old, new, message):
    path = tmp_path / "a.mtp"
    random_potential(8).write(path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_mtp(path)


def test_the_wrong_elements_are_refused(random_potential, tmp_path):
    random_potential(8).write(tmp_path / "a.mtp")
    for elements, message in ((["Cu", "Al"], "in that order"), (["Cu"], "has 2 species")):
        with pytest.raises(InputError, match=message):
            MTPCalculator(tmp_path / "a.mtp", elements=elements)


def test_a_file_name_cannot_become_a_lammps_command(fitted):
    with pytest.raises(InputError, match="LAMMPS cannot load"):
        fitted.lammps_input("a.mtp\nclear")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("END_CFG", "", "line 1 has no END_CFG"),
        ("Size\n    2", "Size\n    3", "not 3 rows"),
        ("\n    1 ", "\n    1 7", "has types"),
        ("PlusStress", "Stress", "MLIP-1"),
        ("cartes_x", "x", "no columns cartes_x"),
        ("Energy\n", "Energy\n x", "one number"),
        (" Energy\n", " Energy 1\n Energy\n", "Energy twice"),
        ("Size\n    2", "Size\n    inf", "not finite"),
        (" type ", " kind ", "no column type"),
    ],
)
def test_damaged_structure_files_are_refused(training, tmp_path, old, new, message):
    path = tmp_path / "a.cfg"
    write_cfg(path, training[:2], ["Al", "Cu"])
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        list(read_cfg(path, ["Al", "Cu"]))
