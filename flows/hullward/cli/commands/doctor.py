"""`hullward doctor`."""

import click


@click.command("doctor")
@click.option(
    "--install",
    multiple=True,
    type=click.Choice(["mongodb", "qe", "lammps", "lammps-mpi", "mlip"]),
    help="Install this program from conda-forge now.",
)
def command(install: tuple[str, ...]) -> None:
    """Check the set-up, and name the fix for each missing piece."""
    from hullward import programs
    from hullward.cli.doctor import FAULT, examine

    for name in install:
        programs.install(name)
    faults = 0
    for state, subject, text in examine():
        click.echo(f"{state:<6} {subject:<17} {text}")
        faults += state == FAULT
    if faults:
        raise click.ClickException(f"{faults} of these must be mended")
