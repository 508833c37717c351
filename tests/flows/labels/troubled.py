"""EMT, but it records its calls, and misbehaves on certain elements."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from ase.calculators.emt import EMT


class Troubled(EMT):
    def __init__(self, folder, pause=0.0):
        super().__init__()
        self.folder, self.pause = Path(folder), pause

    def calculate(self, atoms, *args):
        with (self.folder / "calls").open("a") as calls:
            calls.write(f"{atoms.get_volume():.8f}\n")
        time.sleep(self.pause)
        troubles = set() if (self.folder / "healed").exists() else set(atoms.symbols)
        if "Au" in troubles:
            os._exit(9)
        if "Ni" in troubles:
            os.kill(os.getpid(), signal.SIGKILL)
        if "Pt" in troubles:
            time.sleep(600)
        if "Pd" in troubles:
            raise RuntimeError("no licence")
        super().calculate(atoms, *args)
        if "Ag" in troubles:
            self.results["forces"] = self.results["forces"] * np.nan
