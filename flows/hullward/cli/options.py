"""Options that several commands share."""

import dataclasses
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
MAX_NUMBER = 1e15


class ListCommand(click.Command):
    """Lets the options in `lists` take several words: `--elements Li Na K`. They are `multiple` to click."""

    def __init__(self, *args: Any, lists: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.lists = lists

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = word if word in self.lists else None
            elif option and spread[-1] != option:
                spread.append(option)
            spread.append(word)
        return super().parse_args(ctx, spread)


def check_number(value: float) -> None:
    """Refuse NaN, infinity and numbers that no setting can mean. `main` applies it to each numeric option."""
    if not abs(value) <= MAX_NUMBER:
        raise click.BadParameter(f"{value} is not a number between -{MAX_NUMBER:.0e} and {MAX_NUMBER:.0e}.")


def writes(parameter: str, folder: bool = False) -> Decorator:
    """Mark the parameter that names the command's output file or folder, which is checked before any work.

    Every file that another parameter names counts as an input, and is safe from the output.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def command(**options: Any) -> None:
            given = dict(click.get_current_context().params)
            if (path := given.pop(parameter)) is not None:
                from hullward.output import check_file, check_folder

                (check_folder if folder else check_file)(path, list(_named_files(list(given.values()))))
            function(**options)

        return command

    return decorate


def _named_files(value: Any) -> Iterator[Path]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_files(item)
    elif isinstance(value, str | Path):
        # As in NAME=FILE, or a list with commas.
        words = {str(value), str(value).partition("=")[2], *re.split(r"""[=,:\s"'\[\]]""", str(value))}
        yield from (Path(word) for word in words if os.path.isfile(word))  # noqa: PTH113 (Path fails on a long word)


def out_folder(function: Callable[..., None]) -> Callable[..., None]:
    """Add `--out DIR`."""
    folder = click.Path(file_okay=False, path_type=Path)
    option = click.option(
        "--out", required=True, type=folder, metavar="DIR", help="The folder for the results."
    )
    return option(writes("out", folder=True)(function))


def dry_run_option(about: str) -> Decorator:
    """Add `--dry-run`, with which `--out` may be left out."""

    def needs_no_folder(context: click.Context, _option: click.Parameter, dry_run: bool) -> bool:
        if dry_run:
            context.default_map = {"out": tempfile.gettempdir()}
        return dry_run

    return click.option("--dry-run", is_flag=True, is_eager=True, callback=needs_no_folder, help=about)


def settings_options(settings: type, *names: str) -> Decorator:
    """An option for each of `names`, or else for each described field, of a dataclass or pydantic model.

    The field gives the type, the default and the help: `field(metadata={"help": ...})`, which may hold other
    arguments of `click.option` too, or `Field(description=...)`. The class checks the values. Its module
    must be quick to import, as `hullward --help` imports it.
    """
    if dataclasses.is_dataclass(settings):
        fields = {f.name: {"default": f.default, **f.metadata} for f in dataclasses.fields(settings)}
    else:
        described = settings.model_fields.items()  # type: ignore[attr-defined]
        fields = {name: {"default": f.default, "help": f.description} for name, f in described}
    hints = get_type_hints(settings)

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for name in reversed(names or [name for name in fields if fields[name].get("help")]):
            flag, kind, details = name.replace("_", "-"), hints[name], {"show_default": True, **fields[name]}
            if get_origin(kind) in (Union, UnionType):
                kind = get_args(kind)[0]
            if get_origin(kind) is Literal:
                kind = click.Choice(get_args(kind), case_sensitive=False)
            if kind is bool:
                flag += f"/--no-{flag}" if details["default"] else ""
                details |= {"is_flag": True}
            function = click.option(f"--{flag}", name, **{"type": kind, **details})(function)
        return function

    return decorate


def submittable(function: Callable[..., None]) -> Callable[..., None]:
    """Add `--submit` and `--wait` to a command, so that its flows run on workers."""

    @click.option("--submit", is_flag=True, help="Queue the work for `hullward worker`, and return.")
    @click.option("--wait", is_flag=True, help="Queue the work, and wait until workers have done it.")
    @wraps(function)
    def command(*, submit: bool, wait: bool, **options: Any) -> None:
        if not submit and not wait:
            return function(**options)
        from hullward.flows.run import Submitted, through_launchpad

        try:
            with through_launchpad(wait):
                function(**options)
        except Submitted:
            click.echo(
                "Once it is done, the same command without --submit gives the results from the database"
            )

    return command
