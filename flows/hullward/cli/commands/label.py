"""`hullward label`."""

from pathlib import Path

import click

from hullward.cli.engine_options import EngineChoice, engine_options
from hullward.cli.key_options import format_option
from hullward.cli.options import submittable


@click.command("label")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE...")
@click.option(
    "--task",
    type=click.Choice(["static", "volume", "positions", "full"], case_sensitive=False),
    default="static",
    show_default=True,
    help="A single point, or what to relax.",
)
@engine_options(preset="accurate")
@click.option("--elements", help="Further elements that the method must serve, as in Mg-Al-Ca.")
@format_option
@click.option(
    "--every",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Also keep every N-th step of a relaxation.",
)
@click.option("--name", help="Also store the labels as a data set with this name.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Also write them to this .extxyz file, or to labels.extxyz in this folder.",
)
@submittable
def command(
    files: tuple[Path, ...],
    task: str,
    choice: EngineChoice,
    elements: str | None,
    kind: str | None,
    every: int,
    name: str | None,
    out: Path | None,
) -> None:
    """Compute energies, forces and stresses for the structures in files."""
    from hullward.crystals.formulas import parse_elements
    from hullward.db.datasets import freeze_dataset
    from hullward.db.exports import export_in_line, format_of
    from hullward.flows.label import label_structures
    from hullward.io.structures import Reading, read_structures
    from hullward.output import check_file, check_folder, output_folder

    if out:
        (check_file if format_of(out) else check_folder)(out, files)
    frames = read_structures(files, Reading(labels=False, format=kind))
    engine = choice.engine(
        {*parse_elements(elements or ""), *(s for atoms in frames for s in atoms.symbols.species())}
    )
    run = label_structures(frames, engine, task, choice.labeller(every))  # type: ignore[arg-type]
    failed = "".join(f", {count} failed ({cause})" for cause, count in run.failed.items())
    click.echo(f"Method {run.method}: {run.computed} computed, {run.reused} reused{failed}")
    if not run.done:
        raise click.ClickException("every calculation failed. Once the cause is removed, add --retry")
    if name:
        freeze_dataset(name, run.labels)
    if out:
        file = out if format_of(out) else out / "labels.extxyz"
        with output_folder(file.parent, "", files) as output:
            count = export_in_line(frames, run.records(), output.path(file.name))
        marked = ". Those that failed have no energy, and a key `failure`" if run.failed else ""
        click.echo(f"Wrote {count} structures to {file.with_name(output.final_name(file.name))}{marked}")
