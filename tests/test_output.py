"""What a run may and may not do to the files in its output folder."""

import json
import os
from pathlib import Path

import pytest

from hullward.errors import InputError
from hullward.output import RECORD, check_file, check_folder, output_file, output_folder


def write(folder: Path, files: dict[str, str], study: str = "screen") -> dict[str, str]:
    """Run a study that writes these files, and return all that the folder then holds."""
    with output_folder(folder, study) as output:
        for name, text in files.items():
            output.path(name).write_text(text)
    held = (file for file in folder.rglob("*") if file.is_file() and file.name != RECORD)
    return {str(file.relative_to(folder)): file.read_text() for file in held}


def test_own_files_are_replaced_and_stale_ones_removed(tmp_path):
    write(tmp_path, {"a.csv": "1", "cells/b.cif": "1"})
    assert write(tmp_path, {"a.csv": "2"}) == {"a.csv": "2"}


def test_the_users_files_and_edits_stay(tmp_path):
    (tmp_path / "lammps.in").write_text("mine")
    write(tmp_path, {"lammps.in": "1", "charges.csv": "1"})
    (tmp_path / "charges.csv").write_text("edited")
    kept = {"lammps.in": "mine", "charges.csv": "edited"}
    assert write(tmp_path, {"lammps.in": "2"}) == kept | {"lammps.new.in": "2"}
    (tmp_path / "lammps.in").unlink()
    assert write(tmp_path, {"lammps.in": "3"}) == {"lammps.in": "3", "charges.csv": "edited"}


def test_a_link_or_a_folder_in_the_way_stays(tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "a.csv").symlink_to(tmp_path / "mine")
    (tmp_path / "b.xyz.gz").mkdir()
    held = write(tmp_path, {"a.csv": "1", "b.xyz.gz": "1"})
    assert held == {"mine": "mine", "a.csv": "mine", "a.new.csv": "1", "b.new.xyz.gz": "1"}


def test_an_input_stays_for_the_run_that_reads_it(tmp_path):
    write(tmp_path, {"a.csv": "1", "b.csv": "1"})
    check_folder(tmp_path, [tmp_path / "a.csv", tmp_path / "b.csv"])
    assert write(tmp_path, {"a.csv": "2"}) == {"a.csv": "1", "b.csv": "1", "a.new.csv": "2"}
    check_folder(tmp_path)
    assert write(tmp_path, {"a.csv": "3"}) == {"a.csv": "3"}


def test_two_studies_share_a_folder(tmp_path):
    write(tmp_path, {"report.html": "s1", "candidates.csv": "s1"})
    held = write(tmp_path, {"report.html": "v"}, "validate")
    assert held == {"report.html": "v", "report.screen.html": "s1", "candidates.csv": "s1"}
    assert write(tmp_path, {"report.html": "s2"}) == {"report.html": "s2", "report.validate.html": "v"}


def test_a_folder_from_before_the_records_loses_nothing(tmp_path):
    old = {"validated.csv": "A,formula,e", "K.cif": "old", "Na.cif": "edited", "Rb.cif": "read"}
    for name, text in old.items():
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (0, 2000 if text == "edited" else 1000))
    check_folder(tmp_path, [tmp_path / "Rb.cif"])
    assert write(tmp_path, dict.fromkeys(old, "new")) == {
        **dict.fromkeys(["validated.csv", "K.cif", "Na.new.cif", "Rb.new.cif"], "new"),
        **{"earlier/validated.csv": "A,formula,e", "earlier/K.cif": "old"},
        **{"Na.cif": "edited", "Rb.cif": "read"},
    }


def test_a_failed_run_changes_nothing(tmp_path):
    write(tmp_path, {"a.csv": "1"})
    with pytest.raises(InputError, match="cannot be the name"):
        write(tmp_path, {"a.csv": "2", "../b.csv": "2"})
    assert {f.name for f in tmp_path.iterdir()} == {RECORD, "a.csv"}
    assert (tmp_path / "a.csv").read_text() == "1"


def test_a_record_reaches_no_file_outside_its_folder(tmp_path):
    write(tmp_path, {"a.csv": "1"})
    (tmp_path / "in").mkdir()
    record = json.loads((tmp_path / RECORD).read_text())
    (tmp_path / "in" / RECORD).write_text(json.dumps({"../a.csv": record["a.csv"]}))
    write(tmp_path / "in", {"b.csv": "1"})
    assert (tmp_path / "a.csv").exists()


def test_a_single_file(tmp_path):
    file = tmp_path / "labels.extxyz"
    for text in "12":
        check_file(file)
        with output_file(file) as path:
            path.write_text(text)
    assert file.read_text() == "2"
    with pytest.raises(InputError, match="is an input"):
        check_file(file, [file])
    with output_file(file) as path:
        file.write_text("saved meanwhile")
        path.write_text("3")
    assert (file.read_text(), (tmp_path / "labels.new.extxyz").read_text()) == ("saved meanwhile", "3")
    with pytest.raises(InputError, match="not as hullward wrote it"):
        check_file(file)


@pytest.mark.parametrize("name", ["file/out", "x" * 300])
def test_a_folder_that_cannot_be_written_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to"):
        check_folder(tmp_path / name)
