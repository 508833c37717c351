"""The two files with which an input script of LAMMPS gets its forces from our kernel."""

import re
import shutil
import sys
from pathlib import Path

from hullward.mtp.potential import Potential

# The file runs in a namespace of its own, since LAMMPS's is that of the user's Python code.
_LINES = '''\
python hullward_load input 1 SELF format p here """
def hullward_load(pointer):
    scope = dict(__name__='hullward_in_lammps')
    with open({bridge}, 'rb') as file:
        exec(compile(file.read(), file.name, 'exec'), scope)
    scope['load'](pointer, {potential}, {python})
"""
python hullward_load invoke
pair_style mliap unified EXISTS 0
pair_coeff * * {elements}
'''


def write_bridge(path: str | Path) -> None:
    """Writes the Python file that the lines of `fast_input` run."""
    shutil.copyfile(Path(__file__).with_name("pair.py"), path)


def fast_input(potential: Potential, path: str | Path, bridge: str | Path) -> str:
    """Lines to include after the box is defined, with `units metal`.

    Args:
        potential: The potential.
        path: Where it is written as an `.mtp` file, from the folder in which LAMMPS will run.
        bridge: Likewise, where `write_bridge` has written.
    """
    types = [
        line for line in potential.lammps_input(path).splitlines(True) if line.startswith(("# units", "mass"))
    ]
    paths = {"potential": path, "bridge": bridge, "python": sys.executable}
    literals = {name: _literal(str(value)) for name, value in paths.items()}
    return "".join(types) + _LINES.format(elements=" ".join(potential.elements), **literals)


def _literal(text: str) -> str:
    """A Python string with no quote, nor any other character that LAMMPS might act on, inside it."""
    return "'" + re.sub(r"[^\w./ +@-]", lambda found: f"\\U{ord(found[0]):08x}", text, flags=re.ASCII) + "'"
