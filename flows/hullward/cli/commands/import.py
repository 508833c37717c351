"""`hullward import`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hullward.cli.key_options import format_option, key_options

if TYPE_CHECKING:
    from hullward.io.keys import Keys


def _query(text: str) -> dict[str, Any]:
    query = json.loads(text)
    if not isinstance(query, dict):
        raise ValueError('it must be a JSON object, such as {"output.chemsys": "Mg-O"}')
    return query


@click.command("import")
@click.argument("files", nargs=-1, type=click.Path(path_type=Path), metavar="FILE...")
@click.option(
    "--method",
    metavar="NAME",
    help="What computed the labels. Imports under one name count as comparable.  "
    "[default: the DFT code, or the first file's name]",
)
@click.option("--name", help="The name of the data set that they form.  [default: the first file's name]")
@format_option
@click.option("--all-steps", is_flag=True, help="Take every ionic step of a DFT run, not only the last.")
@key_options
@click.option(
    "--jobstore",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="In place of files, import the atomate2 calculations in the JobStore that this jobflow.yaml names.",
)
@click.option("--query", type=_query, metavar="JSON", help="Take only the JobStore's records that match.")
def command(
    files: tuple[Path, ...],
    method: str | None,
    name: str | None,
    kind: str | None,
    all_steps: bool,
    keys: "Keys",
    jobstore: Path | None,
    query: dict[str, Any] | None,
) -> None:
    """Store structures and calculations from files, or from an atomate2 JobStore.

    Reads extended XYZ, CIF, POSCAR, vasprun.xml, OUTCAR, the output of pw.x, DeePMD folders and,
    with --format pacemaker, pacemaker's tables.
    """
    if bool(files) == bool(jobstore) or (query and not jobstore):
        raise click.UsageError("Give either files, or --jobstore with an optional --query")
    from hullward.flows.imports import JOBSTORE, import_files, import_jobstore
    from hullward.io.structures import Reading, default_name

    name = name or (JOBSTORE if jobstore else default_name(files[0]))
    if jobstore:
        imported = import_jobstore(jobstore, name, method, query, all_steps)
    else:
        imported = import_files(files, name, method, Reading(True, kind, keys, all_steps))
    click.echo(
        f"{len(imported.structures)} structures, {len(imported.labels)} labels ({imported.new_labels} new)"
    )
    if not imported.labels:
        click.echo("The files hold no energies. `hullward label` computes them")
        return
    if imported.replaced:
        click.echo(f"They replace {imported.replaced} labels of an earlier import")
    click.echo(f"Data set {name}; method {', '.join(imported.methods)}")
    if imported.methods[1:]:
        click.echo(
            "These methods differ in their settings or pseudopotentials, so their energies do not compare"
        )
    for quantity, source in sorted(imported.first_lacking.items()):
        click.echo(f"{imported.lacking[quantity]} have no {quantity}, the first in {source}")
