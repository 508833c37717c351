"""Elastic constants and stacking faults, against ASE's own routes and pymatgen's, with EMT."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bcc110, bulk, fcc111, hcp0001, surface
from ase.calculators.emt import EMT
from ase.constraints import FixCartesian
from ase.optimize import BFGS
from ase.spacegroup import crystal
from ase.units import GPa
from pymatgen.analysis.elasticity import ElasticTensor
from pymatgen.io.ase import AseAtomsAdaptor

from hullward.assyst.settings import Scope
from hullward.assyst.verify.bench import answers_of
from hullward.assyst.verify.mechanics import Elastic, Elasticity, Faults, shear_modulus
from hullward.assyst.verify.parts import set_bench
from hullward.assyst.verify.phases import as_phase
from hullward.crystals.defects.faults import stacking_faults
from hullward.crystals.symmetry import standard_cell
from hullward.engines import make_engine


def emt(symbol):
    return make_engine("ase", [symbol], calculator="emt")


def verified(part, lattice):
    """The rows by name, and copper's relaxed crystal."""
    engine = emt("Cu")
    start = as_phase(bulk("Cu", lattice, a={"fcc": 3.6, "hcp": 2.54, "bcc": 2.85}[lattice]))
    (end,) = answers_of(engine, [start.atoms], "full")
    part = part(set_bench(["Cu"], engine, engine, Scope(), [(start, end)]))
    cases = list(part.cases())
    rows = part.compare(cases, answers_of(part.engine, [case.atoms for case in cases], "positions"))
    return {row["name"].removeprefix(f"Cu {lattice}").strip(": "): row for row in rows}, end


def relaxed_energy(atoms, fmax=1e-4):
    atoms.calc = EMT()
    BFGS(atoms, logfile=None).run(fmax)
    return atoms.get_potential_energy()


@pytest.mark.parametrize(("lattice", "names"), [("fcc", "11 12 44"), ("hcp", "11 33 12 13 44")])
def test_elastic_constants_are_the_curvatures_of_the_relaxed_energy(lattice, names):
    rows, host = verified(Elastic, lattice)
    assert list(rows) == [*(f"C{name}" for name in names.split()), ""]

    def energy(voigt):
        xx, yy, zz, yz, xz, xy = voigt * [1, 1, 1, 0.5, 0.5, 0.5]
        atoms = host.copy()
        atoms.set_cell(host.cell @ (np.eye(3) + np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])), True)
        return relaxed_energy(atoms)

    for name in names.split():
        u, v = (0.003 * np.eye(6)[int(digit) - 1] for digit in name)
        mixed = energy(u + v) - energy(u - v) - energy(v - u) + energy(-u - v)
        expected = mixed / 0.006**2 / host.get_volume() / GPa
        assert rows[f"C{name}"]["reference"] == pytest.approx(expected, rel=0.02)
        assert rows[f"C{name}"]["potential"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("group", "shape", "count"),
    [
        (1, (3, 4, 5, 80, 95, 103), 21),
        (10, (3, 4, 5, 90, 103, 90), 13),
        (47, (3, 4, 5, 90, 90, 90), 9),
        (83, (4, 4, 5, 90, 90, 90), 7),
        (123, (4, 4, 5, 90, 90, 90), 6),
        (147, (4, 4, 5, 90, 90, 120), 7),
        (166, (4, 4, 9, 90, 90, 120), 6),
        (194, (4, 4, 7, 90, 90, 120), 5),
        (200, (6, 6, 6, 90, 90, 90), 3),
    ],
)
def test_each_laue_class_gets_its_whole_tensor_back(group, shape, count):
    places = [(0.11, 0.27, 0.39), (0.43, 0.08, 0.21)]
    atoms = crystal(["Cu", "Au"], places, spacegroup=group, cellpar=shape)
    noise = np.random.default_rng(group).normal(size=(6, 6))
    true = ElasticTensor.from_voigt(noise @ noise.T).fit_to_structure(
        AseAtomsAdaptor.get_structure(atoms), 1e-3
    )
    symmetry = Elasticity(atoms)
    assert len(symmetry.independent()) == count
    np.testing.assert_allclose(symmetry.tensor(true.voigt[symmetry.directions]), true.voigt, atol=1e-8)
    assert shear_modulus(true.voigt) == pytest.approx(true.g_vrh)


def test_a_crystal_that_shears_by_itself_has_no_shear_modulus():
    rows, _ = verified(Elastic, "bcc")
    assert rows["C11"]["reference"] < rows["C12"]["reference"]
    assert rows[""]["failure"] == "reference: not elastically stable"


def slab_fault(slab, slip):
    """In eV/Å², from a slab in vacuum whose upper half slips."""
    slipped = slab.copy()
    slipped.positions[slab.positions[:, 2] > slab.positions[:, 2].mean()] += slip
    for atoms in (slab, slipped):
        atoms.set_constraint(FixCartesian(range(len(atoms)), (True, True, False)))
    return (relaxed_energy(slipped, 2e-3) - relaxed_energy(slab, 2e-3)) / slab.cell.area(2)


def test_close_packed_faults_are_those_of_a_slipped_slab():
    rows, host = verified(Faults, "fcc")
    slab = fcc111("Cu", (1, 1, 12), a=standard_cell(host).cell[0, 0], vacuum=8)
    step = (slab.positions[6] - slab.positions[5]) * (1, 1, 0)
    partial = min(
        (step + n @ slab.cell[:2] for n in np.mgrid[-1:2, -1:2].reshape(2, -1).T), key=np.linalg.norm
    )
    for kind, share in (("intrinsic", 1), ("unstable", 0.5)):
        expected = slab_fault(slab.copy(), share * partial)
        assert rows[f"(111) {kind}"]["reference"] == pytest.approx(expected, rel=0.04, abs=2e-5)
        assert abs(rows[f"(111) {kind}"]["error"]) < 0.05

    rows, host = verified(Faults, "hcp")
    a, _, c = host.cell.lengths()
    slab = hcp0001("Cu", (1, 1, 12), a=a, c=c, vacuum=8)
    partial = (slab.positions[6] - slab.positions[5]) * (1, 1, 0)
    for kind, share in (("intrinsic", 1), ("unstable", 0.5)):
        expected = slab_fault(slab.copy(), share * partial)
        assert rows[f"(0001) {kind}"]["reference"] == pytest.approx(expected, rel=0.04, abs=2e-5)
    assert rows["(10-10) unstable"]["reference"] > rows["(0001) unstable"]["reference"]


def test_rigid_faults_of_bcc_and_of_the_prism_are_those_of_ases_slabs():
    def rigid(perfect, faulted):
        return (
            EMT().get_potential_energy(faulted) - EMT().get_potential_energy(perfect)
        ) / perfect.cell.area(2)

    cube, hexagon = bulk("Cu", "bcc", a=2.85, cubic=True), bulk("Cu", "hcp", a=2.54)
    # With whole corrugated planes at its faces, this slab has a wide gap in its middle.
    prism = Atoms("Cu2", [(0, 0, 0), (1.27, hexagon.cell[2, 2] / 2, 2.54 / 12**0.5)], pbc=True)
    prism.cell = [(2.54, 0, 0), (0, hexagon.cell[2, 2], 0), (1.27, 0, 2.54 * 0.75**0.5)]
    prism = prism.repeat((1, 1, 12))
    prism.pbc = True, True, False
    slabs = {
        "(110)": (bcc110("Cu", (1, 1, 12), a=2.85, vacuum=8), 2.85 * 0.75**0.5),
        "(211)": (surface(cube, (2, 1, 1), 12, vacuum=8), 2.85 * 0.75**0.5),
        "(10-10)": (prism, 2.54),
    }
    stacks = {s.plane: s for host in (cube, hexagon) for s in stacking_faults(host, 128)}
    for plane, (slab, burgers) in slabs.items():
        vectors = (slab.positions - slab.positions[0])[:, None] + np.mgrid[-1:2, -1:2].reshape(
            2, -1
        ).T @ slab.cell[:2]
        flat = (np.abs(vectors[..., 2]) < 1e-6) & np.isclose(np.linalg.norm(vectors, axis=2), burgers)
        slipped = slab.copy()
        slipped.positions[slab.positions[:, 2] > slab.positions[:, 2].mean()] += vectors[flat][0] / 2
        ours = rigid(stacks[plane].perfect, stacks[plane].faults["unstable"])
        assert ours == pytest.approx(rigid(slab, slipped), rel=1e-3)
    assert not list(stacking_faults(bulk("Si"), 128))
