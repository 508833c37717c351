"""Time and memory to generate, store and stream back Mg–Al–Ca structures, and what a kill costs.

    python benchmarks/assyst_memory.py [STRUCTURES]

The random crystals stand in for the minima, so no engine runs. Each size gets a process of its own. The large
one is killed in its last stage, and then started again. Use an empty HULLWARD_HOME.
"""

import resource
import subprocess
import sys
import time

from hullward.db import store
from hullward.schemas import Origin


def work(size):
    from hullward.assyst.recipe import Recipe
    from hullward.assyst.stages import PERTURBATIONS, crystals
    from hullward.db.assyst import recipe_id, save_stage, stage_structures
    from hullward.db.structures import load_structures
    from hullward.flows.assyst import perturbed_stage

    recipe = Recipe.of("Mg Al Ca", crystals=round(size / 7.4), n_spg=1 + size // 110_000, seed=size)
    stages = [save_stage(recipe, "random", None, lambda rejected: crystals(recipe, rejected))]
    stages += [perturbed_stage(recipe, stages[0], step) for step in PERTURBATIONS]
    stored = time.process_time()
    count = sum(1 for stage in stages for _ in load_structures(stage_structures(stage)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    origins = store.collection(Origin).count_documents({"run": recipe_id(recipe)})
    print(
        f"{count:,} structures with {origins:,} origins: stored after {stored:.0f} CPU s, "
        f"streamed in {time.process_time() - stored:.1f} s, at most {peak:.0f} MiB"
    )


if sys.argv[1:2] == ["--work"]:
    work(int(sys.argv[2]))
else:
    large = int(sys.argv[1]) if sys.argv[1:] else 120_000
    small, whole = ([sys.executable, __file__, "--work", str(size)] for size in (large // 10, large))
    origins = store.collection(Origin)
    subprocess.run(small, check=True)
    before = origins.estimated_document_count()
    with subprocess.Popen(whole) as process:
        while process.poll() is None and origins.estimated_document_count() < before + 0.6 * large:
            time.sleep(0.5)
        process.kill()
    print(f"Killed after {origins.estimated_document_count() - before:,} structures", flush=True)
    subprocess.run(whole, check=True)
