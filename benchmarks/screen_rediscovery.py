"""How many of the paper's 90 stable crystals a screen finds, once they are hidden from it.

    python benchmarks/screen_rediscovery.py krr|gp STABLE_90_CSV

Also prints what the paper says of the predictions. Stored results are reused.
"""

import sys
from pathlib import Path

from hullward.crystals import get_prototype
from hullward.crystals.formulas import parse_formula, reduced_formula
from hullward.crystals.prototypes import spaces
from hullward.db import connect, store
from hullward.db.screens import ScreenView, find_screen
from hullward.flows.run import run_flow
from hullward.flows.screen import ScreenMaker
from hullward.io.energies import read_compositions

model, stable = sys.argv[1], Path(sys.argv[2])
summary = run_flow(ScreenMaker(model=model, with_computed=False).make("faber2016", exclude=stable))
hidden = set(read_compositions(stable, get_prototype("elpasolite")))
found = (
    connect().candidates(screen=summary.id).formula.map(lambda f: reduced_formula(parse_formula(f)) in hidden)
)
print({top: int(found[:top].sum()) for top in (500, 1066, 2133)})
print(summary.load().counts.to_mongo().to_dict(), "held-out MAE", summary.held_out_mae)

view = ScreenView(find_screen(summary.id))
values, arrays = view.trends, store.load_arrays(view.trends.arrays)
print("Element order:", *values["element_order"])
print(
    f"Non-zero LPTOS below −1 eV/atom: {values['n_low_charged'] / values['n_low']:.1%} of {values['n_low']:,}"
)
print(
    "Lowest:",
    *("-".join(sites) for sites in arrays["lowest_sites"][:3]),
    arrays["lowest_energy"][:3].round(2),
)
energy = view.model.predict([["Ca", "Sr", "Cs", "F"]]).item()
lower = (spaces.all_different(view.axes) & (view.predicted < energy - 1e-6)).sum()
print(f"CaSrCs2F6: {energy:.2f} eV/atom, with {lower} fillings below it")
