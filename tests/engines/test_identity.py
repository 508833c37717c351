"""For every engine: whatever changes a result also changes the id of its label.

Each seed draws changes of the structure, of every setting and of the engine's files. For the DFT programs,
their complete input stands for the result.
"""

import contextlib
import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.constraints import FixAtoms, FixScaled

from hullward.db.calculations import Calculation, method_id
from hullward.db.structures import structure_document, to_atoms
from hullward.engines import CalculationError, make_engine
from hullward.engines.espresso import engine as espresso
from hullward.errors import InputError


def crystal(elements, random):
    sites = np.array([(0, 0, 0), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]) + random.uniform(
        0, 0.02, (4, 3)
    )
    return Atoms(
        elements * 2, scaled_positions=sites, cell=np.eye(3) * 4.1 + random.uniform(0, 0.1, (3, 3)), pbc=True
    )


def changed_structures(atoms, random):
    one, axis = random.integers(len(atoms)), np.eye(3, dtype=bool)[random.integers(3)]
    changes = [
        lambda a: None,
        lambda a: a.rattle(10 ** random.uniform(-4, -2), rng=random),
        lambda a: a.set_cell(a.cell * (1 + 10 ** random.uniform(-4, -2)), scale_atoms=True),
        lambda a: a.set_atomic_numbers(np.roll(a.numbers, 1)),
        lambda a: a.set_pbc(~axis),
        lambda a: a.set_pbc(False),
        lambda a: a.set_initial_magnetic_moments(np.zeros(len(a))),
        lambda a: a.set_constraint(FixAtoms([one])),
        lambda a: a.set_constraint(FixScaled([one], axis)),
        lambda a: a.info.update(name="mine"),
        *2 * [lambda a: a.set_initial_magnetic_moments(random.uniform(-3, 3, len(a)))],
        *2 * [lambda a: a.set_initial_charges(random.permutation([1, -1, 0.5, -0.5]) * random.uniform())],
        lambda a: a.set_initial_charges(np.eye(len(a))[one]),
        *(lambda a, q=q: a.info.update(charge=q) for q in (-1, 0, 1, random.uniform())),
        *(lambda a, n=n: a.info.update(spin=n) for n in (1, 2, 3)),
    ]
    for change in changes:
        change(copy := atoms.copy())
        yield copy


def changed_settings(engine, random):
    for field in dataclasses.fields(engine):
        value = getattr(engine, field.name)
        if isinstance(value, int | float):
            with contextlib.suppress(InputError):
                other = not value if isinstance(value, bool) else type(value)(value * random.uniform(1.2, 9))
                yield dataclasses.replace(engine, **{field.name: other})


def edit(file):
    """Change the leading digit of the last number in a file, whose size stays the same."""
    text = file.read_text("latin-1")
    digit = list(re.finditer(r"[1-8](?=\.\d)", text))[-1]
    file.write_text(f"{text[: digit.start()]}{int(digit[0]) + 1}{text[digit.end() :]}", "latin-1")


@pytest.fixture(params=["ase", "lammps", "mtp", "foundation", "qe", "vasp"])
def case(request, tmp_path, monkeypatch):
    """Two elements, a function that makes the engine, changes of its options, and the file that it reads."""
    name, file = request.param, None
    elements, usual, others = ["Al", "Mg"], {}, [{}]
    if name == "ase":
        monkeypatch.syspath_prepend(Path(__file__).parent)
        (file := tmp_path / "model").write_text("1.0")
        usual = {"calculator": "sensitive:Sensitive", "arguments": {"models": [str(file)], "depth": 0.1}}
        others = [{"arguments": usual["arguments"] | {"depth": 0.2}}]
    elif name == "lammps":
        usual = {
            "files": [
                file := Path(
                    shutil.copy(request.getfixturevalue("shared") / "potentials/Al-Mg.eam.fs", tmp_path)
                )
            ]
        }
    elif name == "mtp":
        source = min((request.getfixturevalue("shared") / "mtp-conformance").rglob("multi*.mtp"))
        usual = {"files": [file := Path(shutil.copy(source, tmp_path))], "order": "Al,Mg,Ca"}
        others = [{"order": "Mg,Al,Ca"}]
    elif name == "foundation":
        request.getfixturevalue("weights")
    elif name == "qe":
        elements, usual = ["Al", "V"], {"ecutwfc": 20}
        for symbol in elements:
            file = Path(shutil.copy(espresso.library().members[symbol].file, tmp_path))
        monkeypatch.setenv("HULLWARD_PSEUDO_DIR", str(tmp_path))
    else:
        request.getfixturevalue("fake_vasp")
        elements = ["Al", "Fe"]
        others = [
            {"potcars": "mp"},
            {"incar": {"ENCUT": 500}},
            {"incar": {"ISPIN": 1}},
            {"incar": {"LASPH": False}},
        ]
    if file:
        file.chmod(0o644)
    return (
        elements,
        lambda preset="accurate", **options: make_engine(name, elements, preset, **usual | options),
        others,
        file,
    )


class Written(Exception):
    """Carries a program's input in place of running it."""


def stop_at_input(program, name, folder):
    raise Written({file.name: file.read_bytes() for file in folder.iterdir()})


def outcome(engine, atoms, task, folder):
    engine.check_structure(atoms, task)
    if engine.name == "vasp":
        engine.write_inputs(atoms, folder)
        return {name: (folder / name).read_bytes() for name in ("INCAR", "POSCAR", "POTCAR.spec")}
    try:
        result = engine.run(atoms, task)
    except Written as written:
        return written.args[0]
    return round(result.energy, 9), result.atoms.positions.round(7).tolist(), result.forces.round(7).tolist()


@pytest.mark.parametrize("seed", range(2))
def test_equal_ids_mean_equal_results(case, seed, tmp_path, monkeypatch):
    elements, make, others, file = case
    monkeypatch.setattr(espresso, "execute", stop_at_input)
    random, results = np.random.default_rng(seed), {}
    atoms, engine = crystal(elements, random), make()

    def record(engine, atoms):
        stored = structure_document(atoms)
        for task in ("static",) if engine.is_dft else ("static", "positions"):
            # What is refused, or fails, has no result to be mistaken for another.
            with contextlib.suppress(InputError, CalculationError):
                found = outcome(engine, atoms, task, tmp_path)
                assert outcome(engine, to_atoms(stored), task, tmp_path) == found, "storage lost something"
                identity = Calculation(stored["_id"], method_id(engine), task).label
                assert results.setdefault(identity, found) == found

    for changed in changed_structures(atoms, random):
        record(engine, changed)
    assert len(results) >= 8
    for other in (
        *changed_settings(engine, random),
        make("coarse"),
        *(make(**options) for options in others),
    ):
        record(other, atoms)
    if file:
        count = len(results)
        edit(file)
        record(make(), atoms)
        assert len(results) > count
