"""On a million labels: notebook queries, a campaign's bookkeeping, and labels per second by workers.

    python benchmarks/database_scale.py

Labels are made up and take no time, so the figures are those of the queue and the database alone.
"""

import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

from hullward.crystals.formulas import ATOMIC_NUMBERS
from hullward.db import connect, server, store
from hullward.db.campaigns import Outcome, campaign_status, new_task
from hullward.db.connection import database
from hullward.db.structures import chemistry
from hullward.flows.campaigns.screening import Screening
from hullward.flows.campaigns.tick import tick
from hullward.flows.launch.worker import work
from hullward.schemas import Campaign, Label, Method, Round, Task


def fill(count=10**6, per_system=100):
    """Made-up labels of ternary systems, under ten methods."""
    for method in range(10):
        store.save(Method(id=f"m{method}", name=f"method-{method}", engine="ase", scale="none"))
    systems = itertools.islice(itertools.combinations(list(ATOMIC_NUMBERS)[:42], 3), count // per_system)
    for batch in store.batches(enumerate(systems), 100):
        labels = []
        for number, system in batch:
            compositions = [chemistry(dict(zip(system, (1, 2, n), strict=True))) for n in range(1, 6)]
            for i in range(per_system):
                name = f"{number:06}{i:03}"
                fields = {
                    "structure": name,
                    "method": f"m{i % 10}",
                    "task": "static",
                    "status": "done",
                    "energy": -1.0,
                }
                labels.append({"_id": name, **compositions[i % 5], **fields})
        store.collection(Label).insert_many(labels, ordered=False)


def median_ms(query):
    times = []
    for _ in range(7):
        start = time.perf_counter()
        query()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def time_queries(db):
    for name, query in {
        "one system": lambda: db.labels("Mg-Al-Ca"),
        "one system and method": lambda: db.labels("Mg-Al-Ca", method="method-3"),
        "five elements with subsystems": lambda: db.labels("Mg-Al-Ca-Zn-O", subsystems=True),
        "one formula": lambda: db.labels(formula="MgAl2Ca3"),
        "1,000 of one method": lambda: db.labels(method="method-7", limit=1000),
        "the failures of one method": lambda: db.labels(method="method-7", failed=True),
        "all failures": lambda: db.labels(failed=True),
    }.items():
        print(f"{name:<32}{len(query()):>6} rows {median_ms(query):7.1f} ms")


def instant_label(self, items, retry):
    (item,) = items
    identity = f"{self.settings.name} {item}"
    store.insert_missing(Label, [{"_id": identity, "structure": identity, "method": "m0", "task": "static"}])
    return [Outcome(identity)]


def made_up_campaign(name, rounds, waiting, queue):
    """`rounds` - 1 finished rounds of 100 labels, and one with `waiting` open tasks."""
    budget = {"labels": 10**7, "batch": 100, "queue": queue}
    settings = {"name": name, "elements": ["Al"], "screen": {"max_hull": 0.0}, "budget": budget}
    store.save(Campaign(id=name, settings=settings, state="running"))
    for number in range(1, rounds + 1):
        store.save(Round(id=f"{name}{number}", campaign=name, number=number, n_labels=0, room=100))
        state, count = ("open", waiting) if number == rounds else ("done", 100)
        tasks = [new_task(name, number, "label", f"{number}.{i}") | {"state": state} for i in range(count)]
        store.insert_missing(Task, [*tasks, new_task(name, number, "plan", "100") | {"state": "done"}])


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def time_campaigns():
    for rounds in (1, 100):
        made_up_campaign(name := f"round-{rounds}", rounds, waiting=10_000, queue=1000)
        first = seconds(tick, name)
        print(
            f"round {rounds:>3}, 10,000 waiting: a tick that queues 1,000 takes {first:.2f} s, the next "
            f"{median_ms(lambda name=name: tick(name)) / 1000:.2f} s, status "
            f"{median_ms(lambda name=name: campaign_status(name)) / 1000:.2f} s"
        )
    Screening.label = instant_label
    for count in (1, 2, 4, 8, 16):
        made_up_campaign(name := f"workers-{count}", 1, waiting=200, queue=200)
        tick(name)
        context = multiprocessing.get_context("fork")
        workers = [context.Process(target=work, kwargs={"campaign": name}) for _ in range(count)]
        mongod = server.find(Path(os.environ["HULLWARD_HOME"])).process
        start, busy = time.perf_counter(), sum(mongod.cpu_times()[:2])
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        elapsed, busy = time.perf_counter() - start, sum(mongod.cpu_times()[:2]) - busy
        assert database().tasks.count_documents({"campaign": name, "state": "open"}) == 0
        print(
            f"{count:>2} workers: {200 / elapsed:.0f} labels/s; "
            f"mongod used {1000 * busy / 200:.1f} ms of CPU for each"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HULLWARD_HOME=str(Path(home).resolve()), HULLWARD_URI="")
        try:
            fill()
            time_queries(connect())
            time_campaigns()
        finally:
            server.stop(Path(home).resolve())
