"""The `hullward` command: finds its subcommands, and turns known errors into short messages."""

import atexit
import gc
import importlib
import logging
import os
import pkgutil
from typing import Any

import click

from hullward.cli import commands
from hullward.errors import HullwardError


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except HullwardError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from None
        except Exception as error:
            if not type(error).__module__.startswith("pymongo."):
                raise
            from hullward.db.connection import explain

            raise click.ClickException(explain(error)) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="hullward")
def main() -> None:
    """Screen crystals, label them with DFT and fit potentials, on one MongoDB."""
    log = logging.getLogger("hullward")
    log.handlers = [_Messages()]
    log.setLevel(logging.INFO)
    log.propagate = False


def run() -> None:
    """`main`, as a process of its own."""
    # The libraries leave a million lasting objects, which the collector would search again and again as
    # they load, and once more at exit. That is a fifth of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # spglib would print each attempt that it gives up for a closer one.
    os.environ.setdefault("SPGLIB_WARNING", "OFF")
    main()
