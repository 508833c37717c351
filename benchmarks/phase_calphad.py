"""Our construction on the Gibbs energies of a CALPHAD assessment, against pycalphad's own solver.

python benchmarks/phase_calphad.py
"""

import numpy as np
from phase_lammps import POTENTIALS
from pycalphad import Workspace
from pycalphad import variables as v

from hullward.thermo.diagram import build_diagram
from hullward.thermo.diagram.tdb_import import read_tdb

FILE = POTENTIALS / "Al-Mg_Zhong.tdb"


def solver_temperature(solver, point):
    """Where the phase in the middle of the point comes or goes, by bisection within 3 K."""
    _, (middle, x), *rest = point.points
    if rest:
        x = (x + rest[0][1]) / 2
    else:
        middle = point.above[0][0] if point.kind == "melting" else point.below[0][0]
    solver.conditions[v.X("MG")] = float(np.clip(x, 1e-6, 1 - 1e-6))

    def present(kelvin):
        solver.conditions[v.T] = kelvin
        return middle in solver.eq.Phase.ravel()

    low, high = point.kelvin - 3.1, point.kelvin + 2.9
    below = present(low)
    assert present(high) != below, point
    while high - low > 0.02:
        low, high = (
            ((low + high) / 2, high) if present((low + high) / 2) == below else (low, (low + high) / 2)
        )
    return (low + high) / 2


if __name__ == "__main__":
    phases = read_tdb(FILE, ["Al", "Mg"])
    conditions = {v.P: 101325, v.N: 1, v.T: 500, v.X("MG"): 0.5}
    solver = Workspace(str(FILE), ["AL", "MG", "VA"], phases.names, conditions)
    for point in build_diagram(["Al", "Mg"], phases, 300, 1000).invariants:
        theirs = solver_temperature(solver, point)
        print(f"{point.kind}: {point.reaction}: {point.kelvin:.2f} K; pycalphad {theirs:.2f}")
