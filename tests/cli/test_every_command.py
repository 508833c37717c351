"""What holds for all commands alike: their numbers, their output folders and their pages."""

import errno
import itertools
import json
import re
from pathlib import Path
from urllib.parse import unquote

import ase.io
import click
import pytest
from ase.build import bulk

from hullward.cli.main import main
from hullward.output import RECORD

EXAMPLE = Path(__file__).parents[2] / "examples/aluminium"
EMT = "--calculator emt"
# The rest of a small run of each command, and whether it writes a page.
FOLDERS = {
    "assyst": (f"Cu {EMT} --max-atoms 2 --level 4 --cutoff 4.5 --budget 31 --no-verify", True),
    "campaign status": ("trial", True),
    "diagram": (
        f"Cu-Au {EMT} --quasi-harmonic --atoms 100 --defects none --without liquid "
        "--samples 0 --temperatures 100 300",
        True,
    ),
    "free-energy": ("Al --potential al.mtp --quasi-harmonic --atoms 100", True),
    "hull": ("Au-Cu --reference small", True),
    "mtp export": ("al", True),
    "mtp fit": ("al.extxyz --level 4", True),
    "mtp grade": ("al al.extxyz", False),
    "mtp relax": ("al.mtp cell.extxyz", False),
    "mtp select": ("al al.extxyz --limit 1", False),
    "search": (f"CuAu {EMT} --set energy_scale=pbe --reference small --max-atoms 2 --budget 8", True),
    "screen": ("--labels labels.csv --scale pbe --reference small --propose 2", True),
    "validate": (f"CuAu --prototype rocksalt --reference small {EMT} --set energy_scale=pbe", True),
    "verify": (f"al.mtp {EMT} --parts bulk", True),
}
FILES = {
    "export": "{}.extxyz",
    "label": f"cell.extxyz {EMT} --out {{}}.extxyz",
    "mtp convert": "al.extxyz --elements Al --to {}.cfg",
}


def commands(group=main, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


@pytest.fixture
def run(db, cli, tmp_path, monkeypatch):
    """Runs a command, given as one text, among small inputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HULLWARD_CORES", "1")
    Path("small.csv").write_text("formula,e_form\nAlCu,0.3\nAlNi,-0.05\nCuAu,-0.02\nNiAu3,0.1\n")
    cli("reference", "load", "small.csv", "--name", "small", "--scale", "pbe")
    Path("al.mtp").write_bytes((EXAMPLE / "potential.mtp").read_bytes())
    ase.io.write("al.extxyz", ase.io.read(EXAMPLE / "training.extxyz.gz", "40:60"))
    ase.io.write("cell.extxyz", bulk("Al"))
    fillings = list(itertools.permutations(["Al", "Ni", "Cu", "Au"]))[::3]
    rows = [f"{','.join(sites)},{-0.3 - 0.01 * index}\n" for index, sites in enumerate(fillings)]
    Path("labels.csv").write_text("A,B,C,D,e_form\n" + "".join(rows))
    return lambda words, **options: cli(*words.split(), **options)


def prepare(run, name):
    if name in ("mtp export", "mtp grade", "mtp select"):
        run("mtp fit al.extxyz --level 4 --name al --out fit")
    elif name == "export":
        run("import al.extxyz")
    elif name == "campaign status":
        Path("table.csv").write_text("formula,e_form\nAlNiCu2Au6,-0.2\nAlCuNi2Au6,0.3\n")
        Path("trial.toml").write_text(
            'name = "trial"\nelements = ["Al", "Ni", "Cu", "Au"]\nbudget.labels = 2\n'
            'screen = {replay = "table.csv", reference = "small"}\n'
        )
        run("campaign init trial.toml")


def held(folder):
    return {
        file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and file.name != RECORD
    }


def test_no_command_with_an_output_is_left_out_here():
    with_out = {name for name, command in commands() if any(p.name == "out" for p in command.params)}
    assert with_out <= {*FOLDERS, *FILES}


def test_every_numeric_option_refuses_what_is_no_number(cli):
    numeric = [
        (name, option)
        for name, command in commands()
        for option in command.params
        if isinstance(option, click.Option) and re.match("integer|float", option.type.name)
    ]
    assert len(numeric) > 60
    for (name, option), word in itertools.product(numeric, ["nan", "inf", "1" + 19 * "0"]):
        output = cli(*name.split(), option.opts[0], *[word] * option.nargs, fails=True).output
        assert f"Invalid value for '{option.opts[0]}'" in output, (name, option.name, word)


@pytest.mark.parametrize("name", FOLDERS)
def test_an_output_folder(run, db, name):
    prepare(run, name)
    words, has_page = f"{name} {FOLDERS[name][0]} --out", FOLDERS[name][1]
    before = db.command("dbstats")["objects"]
    assert "cannot write to" in run(f"{words} small.csv/out", fails=True).output
    assert db.command("dbstats")["objects"] == before

    run(f"{words} out")
    first = held("out")
    assert first.keys() == {Path("out", file) for file in json.loads(Path("out", RECORD).read_text())}
    for file in first:
        file.write_text("the user's")
    printed = run(f"{words} out").output
    second = held("out")
    new = second.keys() - first.keys()
    assert {second[file] for file in first} == {b"the user's"} and len(new) == len(first)
    told = "\n".join(line for line in printed.splitlines() if "It is kept" not in line)
    assert [file for file in first if str(file) in told] == []

    pages = [file.read_text() for file in new if file.suffix == ".html"]
    assert len(pages) == has_page
    for page in pages:
        opening = re.findall(r"<dd>(.*?)</dd>", page.partition("</dl>")[0], re.DOTALL)
        assert len(opening) == 3 and all(len(part.split()) >= 5 for part in opening)
        links = {Path("out", unquote(link)) for link in re.findall(r'<a href="([^"#:]+)"', page)}
        assert links and links <= new
    for file in (file for file in new if file.suffix == ".json"):
        json.loads(second[file], parse_constant=pytest.fail)


@pytest.mark.parametrize("name", FILES)
def test_an_output_file(run, name):
    prepare(run, name)
    words = f"{name} {FILES[name]}"
    assert "cannot write to" in run(words.format("small.csv/out"), fails=True).output
    for _ in range(2):
        run(words.format("out"))
    (file,) = Path().glob("out.*")
    file.write_text("the user's")
    assert "not as hullward wrote it" in run(words.format("out"), fails=True).output
    assert file.read_text() == "the user's"


def test_an_input_in_the_output_folder_stays(run):
    run("mtp fit al.extxyz --level 4 --out out")
    first = Path("out/potential.mtp").read_bytes()
    run("mtp fit al.extxyz --level 4 --start out/potential.mtp --force-weight 0.5 --out out")
    assert Path("out/potential.mtp").read_bytes() == first != Path("out/potential.new.mtp").read_bytes()
    assert "potential.new.mtp" in Path("out/lammps.in").read_text()
    assert "is an input" in run(f"label cell.extxyz {EMT} --out cell.extxyz", fails=True).output


def test_a_full_disk_is_named_and_leaves_the_earlier_results(run, monkeypatch):
    run("hull Au-Cu --reference small --out out")
    earlier = held("out")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    output = run("hull Al-Ni --reference small --out out", fails=True).output
    assert "out: No space left on device. The disk or your quota is full" in output and held("out") == earlier
