"""`hullward diagram`."""

from pathlib import Path
from typing import Any

import click

from hullward.cli.options import ListCommand, out_folder, submittable
from hullward.cli.phase_options import potential_options, protocol_options

_OF_THE_DIAGRAM = ("mixtures", "melt_order", "defects", "defect_atoms", "samples")


@click.command("diagram", cls=ListCommand, lists=("--phase", "--without"))
@click.argument("system", nargs=-1, required=True, metavar="Al-Mg")
@potential_options(required=False)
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
@click.option(
    "--mixtures", type=int, help="Melts between the pure ones.  [default: 3, and more if the fit needs them]"
)
@click.option(
    "--melt-order", type=int, help="Of Redlich–Kister; 0 is regular.  [default: the lowest from 1 that fits]"
)
@click.option(
    "--defects",
    type=click.Choice(["harmonic", "enthalpy", "none"], case_sensitive=False),
    default="harmonic",
    show_default=True,
    help="Antisites with their vibrational entropy, without it, or line phases.",
)
@click.option(
    "--defect-atoms", type=int, default=200, show_default=True, help="About this many per antisite."
)
@click.option(
    "--samples", type=click.IntRange(0, 1000), default=32, show_default=True, help="Diagrams for the errors."
)
@out_folder
@submittable
def command(
    system: tuple[str, ...],
    potential: tuple[str, ...],
    order: str | None,
    phases: tuple[str, ...],
    reference: str | None,
    max_hull: float,
    tdb: tuple[Path, ...],
    without: tuple[str, ...],
    temperatures: tuple[float, float],
    out: Path,
    **settings: Any,
) -> None:
    """Draw a binary temperature–composition diagram from a potential or a TDB file."""
    if not potential and (phases or reference):
        raise click.UsageError("--phase and --reference need a --potential")
    from hullward.crystals.formulas import parse_elements
    from hullward.db.references import reference_structures
    from hullward.flows.diagram import DiagramMaker
    from hullward.flows.free_energy import FreeEnergyMaker
    from hullward.flows.free_energy_phases import parse_phases, solid
    from hullward.flows.free_energy_potentials import store_potential
    from hullward.flows.run import run_flow

    elements = parse_elements(system)
    own = {key: settings.pop(key) for key in _OF_THE_DIAGRAM}
    maker = DiagramMaker(
        energies=FreeEnergyMaker(low=temperatures[0], high=temperatures[1], **settings), **own
    )
    known = reference_structures(reference, elements, max_hull) if reference else []
    solids = [*map(solid, known), *parse_phases(phases)]
    stored = store_potential(potential, elements, order) if potential else None
    names = [name.strip() for text in without for name in text.split(",") if name.strip()]
    summary = run_flow(maker.make(elements, stored, solids, out, tdb, names))
    for row in summary["invariants"]:
        if row["source"] == summary["source"]:
            error = "" if row["error"] is None else f" ± {row['error']:.1f}"
            click.echo(f"{row['temperature']:7.1f}{error} K  {row['kind']}: {row['reaction']}")
    for warning in summary["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"Report: {out / 'report.html'}")
