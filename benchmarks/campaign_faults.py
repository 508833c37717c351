"""Kill workers, ticks and mongod at random while a campaign runs, and check that nothing is lost or doubled.

    python benchmarks/campaign_faults.py [CAMPAIGN.toml] [--kills 50]

By default the campaign replays 80 labels of the III–VI set. It uses a database of its own. Four workers and
two tickers are forked from this process, so that each is at work a moment after the one before it was killed.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import pymongo

from hullward.db import connection, server
from hullward.errors import DatabaseError
from hullward.flows.campaigns import control, screening  # noqa: F401  (loaded once, before forking)
from hullward.flows.campaigns.tick import tick
from hullward.flows.launch import worker
from hullward.surrogate import registry  # noqa: F401

OUTAGES = (pymongo.errors.PyMongoError, DatabaseError)
REPLAY = """name = "faults"
elements = "C N O Al Si P S Ga Ge As Sn Sb"
screen.replay = "faber2016-iii-vi"
screen.max_hull = 0.5
budget = {labels = 80, batch = 40, queue = 8}
"""


def keep_ticking(name):
    while True:
        with contextlib.suppress(*OUTAGES):
            tick(name)
        time.sleep(0.2)


def keep_working(_):
    worker.POLL = 0.2
    while True:
        with contextlib.suppress(*OUTAGES):
            worker.work(wait=3600)


def main(file, kills, seed, home):
    os.environ.update(
        HULLWARD_HOME=str(home), HULLWARD_URI="", HULLWARD_LEASE="5", HULLWARD_SCRATCH=str(home / "scratch")
    )
    name, rng = control.init(file), random.Random(seed)
    budget = connection.database().campaigns.find_one()["settings"]["budget"]["labels"]

    def start(role):
        process = multiprocessing.get_context("fork").Process(target=role, args=(name,))
        process.start()
        return role, process

    processes = [start(role) for role in [keep_working] * 4 + [keep_ticking] * 2]
    killed, seen, deadline = Counter(), {}, time.monotonic() + 1800
    try:
        while True:
            assert time.monotonic() < deadline, "the campaign does not end"
            time.sleep(rng.uniform(0.01, 0.1))
            with contextlib.suppress(*OUTAGES):
                db = connection.database()
                stored = {label["_id"]: label for label in db.labels.find({"status": "done"})}
                assert all(stored.get(key) == label for key, label in seen.items()), (
                    "a label was lost or changed"
                )
                seen = stored
                if db.campaigns.find_one({"state": "finished"}):
                    break
                # The kills are spread over the campaign's progress, and so fall where work is going on.
                due = kills * min(1.0, (1 + db.tasks.count_documents({"state": "done"})) / (0.8 * budget))
                while killed.total() < int(due):
                    if killed.total() % 7 == 3 and (mongod := server.find(home)):
                        mongod.process.kill()
                        killed["mongod"] += 1
                        continue
                    role, process = processes.pop(rng.randrange(len(processes)))
                    process.kill()
                    process.join()
                    killed["workers" if role is keep_working else "ticks"] += 1
                    processes.append(start(role))
    finally:
        for _, process in processes:
            process.kill()
            process.join()

    db = connection.database()
    tasks = list(db.tasks.find({"kind": "label"}))
    assert Counter(task["state"] for task in tasks) == {"done": budget}, tasks
    assert len({task["label"] for task in tasks} & set(seen)) == budget
    doubled = Counter((label["structure"], label["method"], label["task"]) for label in db.labels.find())
    assert max(doubled.values()) == 1
    assert db.fireworks.count_documents({}) == db.launches.count_documents({"state": "RUNNING"}) == 0
    lost = sum(task["losses"] for task in db.tasks.find())
    print(
        f"{killed.total()} kills {dict(killed)}, {lost} runs reclaimed: {budget} labels, "
        "none lost or doubled, none RUNNING"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (replay := Path(folder, "replay.toml")).write_text(REPLAY)
        try:
            main(arguments.file or replay, arguments.kills, arguments.seed, Path(folder).resolve())
        finally:
            server.stop(Path(folder).resolve())
