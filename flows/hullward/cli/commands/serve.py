"""`hullward serve`."""

import importlib.util

import click


@click.command("serve")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Any other address shows your data to that network.",
)
@click.option("--port", type=click.IntRange(1, 65535), default=5000, show_default=True)
def command(host: str, port: int) -> None:
    """Serve the structures and their energies through OPTIMADE, read-only."""
    if not all(map(importlib.util.find_spec, ("optimade", "uvicorn"))):
        raise click.ClickException(
            "this needs the extra `optimade`: uv sync --extra optimade, or pip install '.[optimade]'"
        )
    from hullward.db.optimade.server import serve

    serve(host, port)
