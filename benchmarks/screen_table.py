"""The CPU time and the memory of a screen with no labels, from an empty database.

    python benchmarks/screen_table.py FOLDER [OPTIONS OF screen, by default --site D=O,F,Cl,Br,I]

The database stays in FOLDER/home. Its server's time is given apart.
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

folder, options = Path(sys.argv[1]).resolve(), sys.argv[2:] or ["--site", "D=O,F,Cl,Br,I"]
folder.mkdir()
os.environ["HULLWARD_HOME"], began = str(folder / "home"), time.monotonic()
subprocess.run(["hullward", "screen", *options, "--out", folder / "results"], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{time.monotonic() - began:.0f} s, {sum(used[:2]):.0f} CPU s, {used.ru_maxrss / 1e6:.2f} GB")
server = (folder / "home/db/mongod.lock").read_text().strip()
print(
    "Server:", subprocess.check_output(["ps", "-o", "cputimes=,rss=", server], text=True).split(), "CPU s, kB"
)
subprocess.run(["hullward", "db", "stop"], check=True)
