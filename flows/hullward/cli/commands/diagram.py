"""`hullward diagram`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hullward.cli.engine_options import EngineChoice, engine_options
from hullward.cli.options import ListCommand, out_folder, settings_options, submittable
from hullward.cli.phase_options import protocol_options, read_phases
from hullward.thermo.diagram.settings import Modelling

if TYPE_CHECKING:
    from hullward.flows.free_energy import FreeEnergyMaker


@click.command("diagram", cls=ListCommand, lists=("--phase", "--without"))
@click.argument("system", nargs=-1, required=True, metavar="Al-Mg")
@out_folder
@engine_options(labels=False)
@click.option(
    "--phase", "phases", multiple=True, metavar="PHASE…", help="More crystals: [NAME=]FILE, or Ca:bcc."
)
@click.option("--reference", metavar="NAME", help="Add the crystals near the hull of this reference.")
@click.option(
    "--max-hull", type=click.FloatRange(0), default=0.01, show_default=True, help="How near, in eV/atom."
)
@click.option(
    "--tdb",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CALPHAD file to draw over the diagram, or alone.",
)
@click.option(
    "--without", multiple=True, metavar="NAME…", help="Leave these phases out, for a metastable diagram."
)
@protocol_options
@settings_options(Modelling)
@submittable
def command(
    system: tuple[str, ...],
    choice: EngineChoice,
    phases: tuple[str, ...],
    reference: str | None,
    max_hull: float,
    tdb: tuple[Path, ...],
    without: tuple[str, ...],
    energies: "FreeEnergyMaker",
    out: Path,
    **modelling: Any,
) -> None:
    """Draw a binary temperature–composition diagram from a potential or a TDB file."""
    if not choice.given and (phases or reference or not tdb):
        raise click.UsageError("give a --potential or an --engine" + ", or a --tdb file" * (not tdb))
    from hullward.crystals.formulas import parse_elements
    from hullward.crystals.phases import crystal
    from hullward.flows.diagram import DiagramMaker, Request
    from hullward.flows.free_energy import engine_of, given_phases
    from hullward.flows.run import run_flow

    elements, solids = parse_elements(system), []
    if reference:
        from hullward.db.references import reference_structures

        solids = [crystal(atoms).atoms for atoms in reference_structures(reference, elements, max_hull)]
    solids += read_phases(phases)
    engine = engine_of(choice.engine(elements), elements) if choice.given else None
    names = [name.strip() for text in without for name in text.split(",") if name.strip()]
    maker = DiagramMaker(energies=energies, modelling=Modelling(**modelling))
    flow = maker.make(elements, engine, solids, out, tdb, names)
    # Now, so that a bad file or name shows before the work is queued.
    request = Request(elements=list(elements), tdb=list(map(str, tdb)), without=names)
    maker.phases(request, given_phases(solids) if engine else None)
    output = run_flow(flow)
    summary = output.summary
    for row in summary["invariants"]:
        if row["source"] == summary["source"]:
            error = "" if row["error"] is None else f" ± {row['error']:.1f}"
            click.echo(f"{row['temperature']:7.1f}{error} K  {row['kind']}: {row['reaction']}")
    for warning in summary["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"Report: {output.report}")
