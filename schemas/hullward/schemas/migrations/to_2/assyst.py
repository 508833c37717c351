"""ASSYST's stages, rounds and accounts become typed documents.

Version 1 kept recipes and accounts as JSON files that no document names, so they are known by their keys.
"""

from typing import Any

from hullward.schemas.base import content_id
from hullward.schemas.migrations import Stored

Document = dict[str, Any]

_LARGEST = 2**20  # bytes; a recipe or an account takes a few thousand
_NOT_IN_A_RUN = {"radial_size", "robust"}
_NOT_IN_A_STAGE = _NOT_IN_A_RUN | {
    "max_force",
    "max_energy",
    "level",
    "cutoff",
    "force_weight",
    "stress_weight",
}
_DETAILS = ("level", "candidates", "rejected")


def migrate(stored: Stored) -> None:
    for result in stored.results("assyst stage"):
        ids = stored.arrays.load(result["arrays"])["structures"]
        fields = {"structures": stored.arrays.save({"ids": ids}), "size": len(ids), **result["values"]}
        inputs = {key: result["inputs"][key] for key in ("run", "step")}
        stored.insert("stages", [{"_id": result["_id"], "created": result["created"], **inputs, **fields}])
    if not stored["origins"].find_one({"step": "free atom"}):
        return
    small = stored["arrays.files"].find({"length": {"$lt": _LARGEST}}, ["filename", "uploadDate"])
    files = [(f, stored.json(f["filename"])) for f in small if "json" in stored.arrays.load(f["filename"])]
    recipes = [
        v[0] for _, v in files if isinstance(v, list) and v and isinstance(v[0], dict) and "rattles" in v[0]
    ]
    _rounds(stored, recipes)
    for file, value in files:
        if isinstance(value, dict) and {"dataset", "stages", "limits", "spent"} <= value.keys():
            study = {"_id": file["filename"], "created": file["uploadDate"], **_run(stored, value, recipes)}
            stored.insert("training_runs", [study])


def _without(recipe: Document, keys: set[str]) -> Document:
    return {key: value for key, value in recipe.items() if key not in keys}


def _rounds(stored: Stored, recipes: list[Document]) -> None:
    """They wait under the name of the campaign that the same command now opens."""
    methods = stored["methods"].distinct("_id")
    elements = {content_id(_without(r, _NOT_IN_A_RUN), m): r["elements"] for r in recipes for m in methods}
    for result in stored.results("assyst round"):
        run, number = result["inputs"]["run"], result["inputs"]["number"] + 1
        if run not in elements:
            continue
        planned, name = stored.json(result["values"]["plain"]), "-".join(["assyst", *elements[run], run[:12]])
        sated = len(planned["items"]) <= planned.get("room", 0) / 8
        record = {
            "_id": content_id(name, number),
            "created": result["created"],
            "campaign": name,
            "number": number,
            "room": planned.get("room") or len(planned["items"]) or 1,
            "ended": "the potential finds little that is new to it" if sated else None,
            "details": {key: planned[key] for key in _DETAILS} if planned["model"] else {},
        }
        stored.insert(
            "rounds", [record | {key: planned[key] for key in ("items", "n_labels", "model", "error")}]
        )


def _run(stored: Stored, account: Document, recipes: list[Document]) -> Document:
    dataset = stored["datasets"].find_one({"_id": account["dataset"]}) or {}
    sample = stored.arrays.load(dataset["arrays"])["labels"][:100].astype(str).tolist()
    labels = list(stored["labels"].find({"_id": {"$in": sample}}, ["structure", "method"]))
    method = stored["methods"].find_one({"_id": labels[0]["method"]}) or {}
    made_by = stored["origins"].distinct(
        "run", {"structure": {"$in": [label["structure"] for label in labels]}}
    )
    active, elements = "rounds" in account, dataset["name"].removeprefix("assyst ").split("-")
    model = stored["models"].find_one({"dataset": dataset["_id"]}, sort=[("created", -1)]) or {}

    def is_its(recipe: Document) -> bool:
        run = content_id(_without(recipe, _NOT_IN_A_RUN), method["_id"])
        return (run if active else content_id(_without(recipe, _NOT_IN_A_STAGE))) in made_by

    def likeness(recipe: Document) -> int:
        fit = model.get("settings", {})
        return sum(
            recipe[key] == value for key, value in (fit | fit.get("loss", {})).items() if key in recipe
        )

    rounds = [
        {key: value for key, value in planned.items() if key != "room" and value is not None}
        for planned in account.get("rounds", ())
    ]
    return account | {
        "elements": elements,
        "chemsys": "-".join(elements),
        "mode": "active" if active else "paper",
        "recipe": max(filter(is_its, recipes), key=likeness, default=None),
        "method": method["_id"],
        "engine": method["engine"],
        "is_dft": method["engine"] in ("qe", "vasp"),
        "model": model.get("_id"),
        "n_structures": dataset["size"],
        "rounds": rounds,
    }
