"""`hullward verify`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hullward.cli.engine_options import EngineChoice, engine_options
from hullward.cli.options import ListCommand, out_folder, submittable
from hullward.errors import InputError

if TYPE_CHECKING:
    from ase import Atoms

    from hullward.engines import Engine
    from hullward.flows.verify import VerifyMaker

LISTS = ("--parts", "--phases")


@dataclass(frozen=True)
class TestSet:
    """What the user asked to verify."""

    parts: tuple[str, ...]
    files: tuple[Path, ...]
    reference: str | None
    scope: dict[str, Any]

    def maker(self, engine: "Engine", choice: EngineChoice) -> "VerifyMaker":
        from hullward.crystals.formulas import split_symbols
        from hullward.flows.verify import VerifyMaker

        parts = split_symbols(" ".join(self.parts).lower())
        return VerifyMaker(engine=engine, parts=parts, scope=self.scope, labeller=choice.labeller())

    def phases(self, elements: list[str]) -> "list[Atoms] | None":
        """The crystals in the files, and those of the reference that lie near its hull."""
        from hullward.assyst.verify.phases import NEAR_HULL
        from hullward.db.references import reference_structures
        from hullward.flows.verify import starting_phases
        from hullward.io.structures import Reading, read_structures

        if not self.files and not self.reference:
            return None
        frames = read_structures(self.files, Reading(labels=False))
        if self.reference:
            frames += reference_structures(self.reference, elements, max_hull=NEAR_HULL)
        # A foreign element is refused now, and not after the training.
        starting_phases(None, elements, frames)
        return frames


def verify_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options of the test set to a command, which gets them as one `TestSet` named `tests`."""

    @click.option(
        "--parts",
        multiple=True,
        metavar="PART...",
        help="bulk, curves, hulls, phonons, defects, surfaces, boundaries, sqs, repulsion, dynamics.  "
        "[default: all]",
    )
    @click.option(
        "--phases",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="FILE...",
        help="Crystals to test on.  [default: the lowest minima of the training set]",
    )
    @click.option("--reference", metavar="NAME", help="Test on a stored reference's crystals near its hull.")
    @click.option(
        "--cell-cap",
        type=click.IntRange(2, 2000),
        metavar="N",
        help="The most atoms in a test cell.  [default: 128]",
    )
    @click.option(
        "--max-index",
        type=click.IntRange(1, 5),
        help="Of the Miller indices of surfaces and tilt boundaries.  [default: 3]",
    )
    @click.option(
        "--sqs-grid",
        type=click.IntRange(2, 32),
        metavar="N",
        help="SQS compositions step by 1/N.  [default: 16]",
    )
    @click.option(
        "--md-steps", type=click.IntRange(20, 10**6), help="Of each stability run.  [default: 2000]"
    )
    @click.option(
        "--kelvin", type=click.FloatRange(300, 10_000), help="Where a stability run ends.  [default: 1500]"
    )
    @wraps(function)
    def command(
        *,
        parts: tuple[str, ...],
        phases: tuple[Path, ...],
        reference: str | None,
        cell_cap: int | None,
        **others: Any,
    ) -> None:
        scope = {name: others.pop(name) for name in ("max_index", "sqs_grid", "md_steps", "kelvin")}
        given = {
            name: value for name, value in (scope | {"max_atoms": cell_cap}).items() if value is not None
        }
        function(tests=TestSet(parts, phases, reference, given), **others)

    return command


@click.command("verify", cls=ListCommand, lists=(*LISTS, "--elements"))
@click.argument("subject", nargs=-1, required=True, metavar="POTENTIAL")
@click.option("--elements", multiple=True, metavar="ELEMENT...", help="[default: all of the potential's]")
@verify_options
@engine_options(preset="accurate")
@out_folder
@submittable
def command(
    subject: tuple[str, ...], elements: tuple[str, ...], tests: TestSet, choice: EngineChoice, out: Path
) -> None:
    """Test a potential against an engine: bulk phases, defects, surfaces, solid solutions and stability.

    POTENTIAL is anything that --potential or --engine takes: a stored potential, a file that MLIP or LAMMPS
    reads, or ase:CALCULATOR. Those options themselves describe what it is tested against.
    """
    from hullward.assyst.verify.summary import as_text
    from hullward.crystals.formulas import parse_elements
    from hullward.flows.engines import choose_engine
    from hullward.flows.run import run_flow
    from hullward.flows.verify import write_report

    symbols = parse_elements(elements)
    request = choose_engine(potential=subject)
    try:
        tested = request.engine(symbols)
    except InputError as error:
        # A file that only numbers its species has them in the order of --elements.
        try:
            tested = choose_engine(potential=subject, options={"order": symbols}).engine(symbols)
        except InputError:
            raise error from None
    if not (symbols := sorted(symbols or tested.elements or ())):
        raise InputError(f"name the elements to test {tested.title} on, with --elements")
    output = run_flow(
        tests.maker(choice.engine(symbols), choice).make(tested, symbols, tests.phases(symbols))
    )
    summary, report = write_report(output.id, out)
    click.echo(as_text(summary))
    click.echo(f"Wrote {report.path()}")
