"""`hullward import`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hullward.cli.key_options import key_options

if TYPE_CHECKING:
    from hullward.io.keys import Keys


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE...")
@click.option(
    "--method",
    metavar="NAME",
    help="What computed the labels.  [default: the DFT code, or the first file's name]",
)
@click.option("--name", help="The name of the data set that they form.  [default: the first file's name]")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["extxyz", "cif", "poscar", "vasprun", "pw"]),
    help="[default: from each file's name]",
)
@click.option("--all-steps", is_flag=True, help="Take every ionic step of a DFT run, not only the last.")
@key_options
def command(
    files: tuple[Path, ...],
    method: str | None,
    name: str | None,
    kind: str | None,
    all_steps: bool,
    keys: "Keys",
) -> None:
    """Store structures and calculations from files.

    Reads extended XYZ, CIF, POSCAR, vasprun.xml and the output of pw.x.
    """
    from hullward.db.datasets import freeze_dataset
    from hullward.db.imports import import_frames
    from hullward.io.structures import Reading, default_name, stream_structures

    stem = default_name(files[0])
    imported = import_frames(stream_structures(files, Reading(True, kind, keys, all_steps)), method, stem)
    click.echo(
        f"{len(imported.structures)} structures, {len(imported.labels)} labels ({imported.new_labels} new)"
    )
    if not imported.labels:
        click.echo("The files hold no energies. `hullward label` computes them")
        return
    freeze_dataset(name or stem, imported.labels)
    click.echo(f"Data set {name or stem}; method {', '.join(imported.methods)}")
    for quantity, source in sorted(imported.first_lacking.items()):
        click.echo(f"{imported.lacking[quantity]} have no {quantity}, the first in {source}")
