"""Flows that were in the queue when the database was migrated from schema version 1.

The migration leaves one job, `resume`, with the arguments of the study's old jobs. It hands them to today's
Maker, whose flow finds every label that has been computed.
"""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from ase import Atoms
from jobflow import Flow, Job, Response

from hullward.crystals.prototypes.prototype import Prototype
from hullward.db import store
from hullward.db.cache import study_id
from hullward.db.calculations import save_engine
from hullward.db.connection import database
from hullward.db.label_tables import LabelTable
from hullward.db.potentials import StoredMTP
from hullward.db.site_labels import store_table
from hullward.db.structures import load_structures
from hullward.engines import Engine, load_engine
from hullward.flows.assyst import AssystMaker
from hullward.flows.diagram import DiagramMaker
from hullward.flows.engines import choose_engine
from hullward.flows.free_energy import FreeEnergyMaker
from hullward.flows.label import LabelMaker
from hullward.flows.mtp import MTPFitMaker
from hullward.flows.screen import COMPUTED, ScreenMaker
from hullward.flows.validate import ValidateMaker
from hullward.flows.verify import VerifyMaker
from hullward.schemas import Study
from hullward.schemas.migrations import Stored
from hullward.schemas.studies.phases import Antisites, PhaseFreeEnergy
from hullward.thermo.diagram.settings import Modelling
from hullward.thermo.free_energy import Protocol

# By the name of a job, the arguments of each of its calls.
Calls = dict[str, list[list[Any]]]
_PROTOCOL = ("low", "high", "atoms", "steps", "repeats", "max_dissipation")


def skip() -> None:
    """Takes the place of a job whose work `resume` sees to."""


def fit(
    dataset: str, settings: dict[str, Any], test: str | None, start: str | None, name: str | None
) -> Response:
    """A fit on its own, whose output is the potential's id."""
    first = StoredMTP(arrays=start, called="start") if start else None
    fitting = MTPFitMaker(**settings).make(dataset, test, first, name)
    return Response(replace=Flow([fitting], fitting.output.id))


def resume(text: str) -> Response:
    """Replace this job with the study whose jobs `text` lists, in JSON, as names and arguments."""
    calls: Calls = defaultdict(list)
    for name, arguments in json.loads(text):
        calls[name].append(arguments)
    builders = {
        "select_labels": _screen,
        "rank_crystals": _validation,
        "fit_potential": _assyst,
        "gather": _verification,
        "write_diagram": _diagram,
        "write_free_energies": _free_energies,
    }
    return Response(replace=next(build for name, build in builders.items() if name in calls)(calls))


def _screen(calls: Calls) -> Flow:
    _, _, plain, scale, excluded, with_computed = calls["select_labels"][0]
    prototype, labels = Prototype.from_dict(plain), COMPUTED
    for (table,) in calls["import_labels"]:
        arrays = store.load_arrays(table)
        rows = list(
            zip(map(tuple, arrays["sites"].astype(str).tolist()), arrays["energies"].tolist(), strict=True)
        )
        about = json.loads(arrays["about"].item())
        labels = store_table(LabelTable(**about | {"prototype": prototype, "rows": rows}))
    (_, model, options), ranking = calls["fit_model"][0], calls["rank_candidates"][0][3]
    maker = ScreenMaker(
        model=model,
        prototype=prototype,
        reference=calls["freeze_reference"][0][0],
        sites=dict(zip(prototype.sites, calls["predict_crystals"][0][1], strict=True)),
        with_computed=with_computed,
        propose=sum(size for _, size in calls["propose_batch"]),
        learning_curve=bool(calls["measure_learning_curve"]),
        **options,
        **{key: ranking[key] for key in ("top", "max_hull", "noble_gases")},
    )
    with tempfile.TemporaryDirectory() as folder:
        (exclude := Path(folder, "excluded.csv")).write_text("\n".join(["formula", *excluded]))
        return maker.make(labels, calls["write_report"][0][1], scale, exclude if excluded else None)


def _validation(calls: Calls) -> Flow:
    """One validation for each of the engines that the crystals were given."""
    listed, reference, both_sides, _ = calls["rank_crystals"][0]
    (prototype, crystals), by_engine = _json(listed), defaultdict(list)
    for sites, engine in crystals:
        by_engine[json.dumps(engine)].append("-".join(sites))
    asked = {key: old[1][key] for old in calls["plan_properties"] for key in ("gap", "charges", "phonons")}
    asked |= {"prototype": Prototype.from_dict(prototype), "labeller": _labeller(calls)}
    flows = [
        ValidateMaker(
            engine=load_engine(json.loads(spec)), reference=reference, both_sides=both_sides, **asked
        ).make(fillings)
        for spec, fillings in by_engine.items()
    ]
    return Flow([*flows], [flow.output for flow in flows])


def _assyst(calls: Calls) -> Flow:
    active = bool(calls["next_round"])
    first = calls["next_round" if active else "generate"][0]
    recipe, engine, coarse = _json(first[0])
    elements = recipe.pop("elements")
    maker = AssystMaker(
        engine=load_engine(engine),
        mode="active" if active else "paper",
        settings=recipe,
        budget={"labels": first[1]} if active else {},
        coarse=coarse and load_engine(coarse),
        labeller=_labeller(calls),
        verifier=_verifier(calls) if calls["plan_phases"] else None,
    )
    return maker.make(elements, _test_phases(calls), calls["fit_potential"][0][4])


def _verification(calls: Calls) -> Flow:
    subject, _, elements, *_ = calls["plan_phases"][0]
    return _verifier(calls).make(_potential(subject), elements, _test_phases(calls))


def _verifier(calls: Calls) -> VerifyMaker:
    _, engine, _, scope, _ = calls["plan_phases"][0]
    parts = calls["plan_cases"][0][1]
    return VerifyMaker(engine=load_engine(engine), parts=parts, scope=scope, labeller=_labeller(calls))


def _test_phases(calls: Calls) -> list[Atoms] | None:
    listed = calls["plan_phases"] and calls["plan_phases"][0][4]
    return [_crystal(name, structure) for name, structure, _ in _json(listed)] if listed else None


def _free_energies(calls: Calls) -> Flow | Job:
    jobs, settings = calls["free_energy_job"], dict[str, Any]()
    for _, _, protocol, mode in jobs:
        settings |= protocol | mode
    phases = [
        _crystal(phase["name"], phase["structure"])
        if "structure" in phase
        else phase["name"].replace(" ", ":", 1)
        for _, phase, _, _ in jobs
    ]
    maker = _energies(settings | {"quasi_harmonic": "quantum" in settings})
    return maker.make(phases, _with_free_energies(jobs[0][0]), calls["write_free_energies"][0][2])


def _diagram(calls: Calls) -> Flow:
    elements, _, _, _, tdb, without, old, out, _ = calls["write_diagram"][0]
    jobs = calls["free_energy_job"]
    keys = ("mixtures", "melt_order", "defects", "defect_atoms", "samples")
    # The phases and the length of their runs stay as they were queued.
    modelling = Modelling(**{key: old[key] for key in keys}, other_lattices=False, accuracy=0)
    maker = DiagramMaker(energies=_energies(old["energies"]), modelling=modelling)
    solids = [_crystal(phase["name"], phase["structure"]) for _, phase, _, _ in jobs if "structure" in phase]
    return maker.make(elements, _with_free_energies(jobs[0][0]) if jobs else None, solids, out, tdb, without)


def _energies(old: dict[str, Any]) -> FreeEnergyMaker:
    def given(*keys: str) -> dict[str, Any]:
        return {key: old[key] for key in keys if key in old}

    protocol = Protocol(**given(*_PROTOCOL))
    return FreeEnergyMaker(protocol=protocol, **given("quasi_harmonic", "quantum", "seed"))


def _with_free_energies(old: dict[str, Any]) -> Engine:
    """The potential. What it has computed is entered in today's cache, as each phase may have taken hours."""
    engine = _potential(old)
    method = save_engine(engine)
    requests: dict[type[Study], tuple[str, ...]] = {
        PhaseFreeEnergy: ("structure", "fractions", *_PROTOCOL, "seed", "quantum"),
        Antisites: ("structure", "elements", "atoms", "vibrations"),
    }
    for kind, inputs in requests.items():
        for found in list(kind.objects(potential_hash=old["id"], method=None)):
            found.id = study_id(kind(method=method, **{key: found[key] for key in inputs}))
            found.method = method
            store.save(found)
    return engine


def _potential(old: dict[str, Any]) -> Engine:
    if "engine" in old:
        return load_engine(old["engine"])
    if "model" in old:
        return choose_engine(potential=old["model"]).engine()
    return StoredMTP(arrays=old.get("mtp") or old["arrays"], called=old["name"])


def _labeller(calls: Calls) -> LabelMaker:
    """The active mode has none of its labelling jobs before its first round."""
    old = calls["next_round"][0][2] if calls["next_round"] else calls["plan_batches"][0][1]
    return LabelMaker(**{key: old[key] for key in ("batch_hours", "timeout", "retry")})


def _crystal(name: str, structure: str) -> Atoms:
    (atoms,) = load_structures([structure])
    atoms.info["name"] = name
    return atoms


def _json(name: str) -> Any:
    return Stored(database()).json(name)
