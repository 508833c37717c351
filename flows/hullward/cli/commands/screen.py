"""`hullward screen`."""

from pathlib import Path
from typing import Any

import click

from hullward.cli.options import ListCommand, out_folder, submittable


def _sites(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    sites: dict[str, list[str]] = {}
    for value in values:
        site, equals, elements = value.partition("=")
        if not equals:
            raise click.BadParameter(f"write {value!r} as SITE=ELEMENTS, such as D=F,Cl,Br,I")
        sites.setdefault(site.strip().upper(), []).append(elements)
    return sites


@click.command("screen", cls=ListCommand, lists=("--elements", "--without"))
@click.option(
    "--labels",
    required=True,
    multiple=True,
    metavar="NAME|FILE",
    help="starter, faber2016, faber2016-iii-vi, computed, or a CSV or Excel table. Repeat it to use several.",
)
@click.option("--scale", help="The energy scale of your table: pbe, mp-2019 or mp-2020.")
@click.option(
    "--fit-shifts",
    is_flag=True,
    help="Bring a table on any scale to the reference's, by a shift per element.",
)
@click.option(
    "--model", type=click.Choice(["gp", "krr"], case_sensitive=False), default="gp", show_default=True
)
@click.option("--prototype", default="elpasolite", show_default=True, metavar="NAME|FILE")
@click.option(
    "--elements", multiple=True, metavar="EL…", help="Search these. [default: the labels' elements]"
)
@click.option("--without", multiple=True, metavar="EL…", help="Leave these out.")
@click.option(
    "--site", "sites", multiple=True, callback=_sites, metavar="D=F,Cl", help="The elements of one site."
)
@click.option("--noble-gases", is_flag=True, help="Keep crystals that hold a noble gas.")
@click.option("--reference", default="mp-2019", show_default=True, help="The competing phases.")
@click.option(
    "--exclude", metavar="FILE", help="Drop this table's formulas from the labels and the reference."
)
@click.option(
    "--max-hull", type=float, default=0.0, metavar="EV", help="Aim at crystals up to this far above the hull."
)
@click.option("--top", type=int, default=2500, show_default=True, help="How many crystals to list.")
@click.option("--propose", type=int, default=0, metavar="N", help="Also choose N crystals to label next.")
@click.option("--learning-curve", is_flag=True, help="Also measure the error against the number of labels.")
@click.option(
    "--symmetry/--no-symmetry", "symmetric", default=True, help="Build the site symmetry into the model."
)
@click.option(
    "--computed/--no-computed", "with_computed", default=True, help="Also learn from validated crystals."
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@out_folder
@submittable
def command(
    labels: tuple[str, ...], scale: str | None, exclude: str | None, out: Path, **options: Any
) -> None:
    """Rank every filling of a prototype against the convex hull."""
    from hullward.flows.run import run_flow
    from hullward.flows.screen import ScreenMaker

    done = run_flow(ScreenMaker(**options).make(labels, out, scale, exclude, store_tables=True))
    click.echo(
        f"Screen {done.id[:8]}: {done.n_screened:,} fillings, {done.n_below_hull:,} new below the hull"
    )
    if done.n_known:
        click.echo(f"Known to the reference: {done.n_known:,}, of which {done.n_known_stable:,} are stable")
    if done.n_no_reference:
        click.echo(f"{done.n_no_reference:,} crystals have no comparable reference (no_reference.csv)")
    if done.held_out_mae is not None:
        click.echo(f"Held-out MAE: {done.held_out_mae:.3f} eV/atom, from {done.n_training:,} crystals")
    if done.n_repeated:
        click.echo(
            f"{done.n_repeated:,} crystals have several labels, which differ by at most "
            f"{done.repeated_spread:.3f} eV/atom; the lowest of each was fitted"
        )
    click.echo(f"Report: {done.report}")
