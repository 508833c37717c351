"""`hullward retract`."""

import click


@click.command("retract")
@click.argument("name")
@click.option("--undo", is_flag=True, help="Let its labels count again.")
def command(name: str, undo: bool) -> None:
    """Keep a table or method of labels out of later hulls, screens and validations.

    NAME is the table's file name, or the method's name or id. Nothing is deleted.
    """
    from hullward.db.entries import retract

    method = retract(name, undo)
    if undo:
        click.echo(f"The labels of {method.name} count again.")
    else:
        click.echo(f"Retracted {method.name}. To bring it back: hullward retract {method.id} --undo")
