"""Lists of work become documents, methods state their scale, and wrong labels are marked for another run."""

import contextlib
import hashlib
import json
import re
import warnings
import zipfile
from typing import Any

import numpy as np
from gridfs import NoFile

from hullward.schemas.base import content_id
from hullward.schemas.migrations import Stored

Document = dict[str, Any]
# In version 1, VASP's POTCARs for these differed from the Materials Project's outside the preset `mp`.
_OTHER_POTCARS = re.findall(r"\w+", "Be Bi Cu Eu Fe Gd Mg Mo Nb Ni Os Re Ti V W Yb")
# pw.x numbers the parts of a functional. It has exact exchange with these first or third numbers.
_HYBRID = r"^([45679] |\d+ \d+ (8|12|20) )"


def migrate(stored: Stored) -> None:
    _list_work(stored)
    _state_vasp_scales(stored)
    killed = {
        "failure.cause": "crash",
        "failure.message": {"$regex": r"ended with status (-1|-2|-9|-15|137|143)\b"},
    }
    stored["labels"].update_many(killed, {"$set": {"failure.cause": "killed"}})
    _move_open_labels(stored)
    _withdraw_turned_grids(stored)
    hybrids = {"engine": "import", "settings.functional": {"$regex": _HYBRID}}
    misread = {"method": {"$in": stored["methods"].distinct("_id", hybrids)}, "status": "done"}
    _withdraw(stored, misread, "its energy is from before exact exchange was on. Import its file again")


def _list_work(stored: Stored) -> None:
    """Queued jobs know a list by the name of its .npz file, which becomes the document's id."""
    for file in list(stored.arrays.files.find()):
        # Another process may be doing the same.
        with contextlib.suppress(NoFile):
            with zipfile.ZipFile(stored.arrays.bucket.open_download_stream(file["_id"])) as content:
                if content.namelist() != ["calculations.npy", "engines.npy"]:
                    continue
            old = stored.arrays.load(file["filename"])
            work = {
                "_id": file["filename"],
                "created": file["uploadDate"],
                "engines": json.loads(old["engines"].item()),
                "arrays": stored.arrays.save({"calculations": old["calculations"]}),
            }
            stored.insert("work", [work])
            stored.arrays.bucket.delete(file["_id"])


def _state_vasp_scales(stored: Stored) -> None:
    for method in list(stored["methods"].find({"engine": "vasp"})):
        settings, labels = method["settings"], {"method": method["_id"], "formation": {"$exists": True}}
        if settings["input_set"] != "MPStaticSet":
            change: Document = {"off_scale": _OTHER_POTCARS}
            labels, scale = labels | {"elements": {"$in": _OTHER_POTCARS}}, method["name"]
        elif method["scale"] == method["name"] and not settings["incar"]:
            change = {"scale": (scale := "mp-uncorrected")}
        else:
            continue
        stored["labels"].update_many(labels, {"$set": {"formation.scale": scale}})
        stored["methods"].update_one({"_id": method["_id"]}, {"$set": change})


def _move_open_labels(stored: Stored) -> None:
    """Engines computed open structures as periodic. Such a label is right for the periodic structure."""
    computed = stored["methods"].distinct("_id", {"engine": {"$ne": "import"}})
    for structure in list(stored["structures"].find({"pbc": False, "extras": {"$exists": False}})):
        wrong = {"structure": structure["_id"], "method": {"$in": computed}, "status": "done"}
        if labels := list(stored["labels"].find(wrong)):
            twin = structure | {"_id": _periodic_id(structure), "pbc": [True] * 3}
            stored.insert("structures", [twin])
            copies = (
                label
                | {"_id": content_id(twin["_id"], label["method"], label["task"]), "structure": twin["_id"]}
                for label in labels
            )
            stored.insert("labels", copies)
            _withdraw(stored, wrong, "it was computed as if the structure were periodic")
        stored["labels"].update_many({"structure": structure["_id"]}, {"$set": {"extras": ["open"]}})
        stored["structures"].update_one({"_id": structure["_id"]}, {"$set": {"extras": ["open"]}})


def _periodic_id(structure: Document) -> str:
    """The id that version 1 gives this geometry when it is periodic."""
    cell, steps = np.array(structure["cell"]), 10**7
    scaled = np.rint(np.linalg.solve(cell.T, np.array(structure["positions"]).T).T * steps) % steps
    moments = np.rint(np.array(structure.get("magmoms", [0] * len(scaled))) * 1000)
    parts = (structure["numbers"], [1, 1, 1], np.rint(cell * (steps / 10)), scaled, moments)
    return hashlib.sha256(b"".join(np.asarray(part, "<i8").tobytes() for part in parts)).hexdigest()[:32]


def _withdraw_turned_grids(stored: Stored) -> None:
    """pw.x averaged a cubic crystal's shifted k-points only if its axes lay along the Cartesian ones."""
    suspect = {
        "method": {"$in": stored["methods"].distinct("_id", {"engine": "qe"})},
        "status": "done",
        "$or": [{"properties.grid.3": 1}, {"task": {"$in": ["gap", "charges"]}}],
    }
    for label in list(stored["labels"].find(suspect, ["structure", "final_structure"])):
        structure = stored["structures"].find_one({"_id": label.get("final_structure", label["structure"])})
        if structure and _is_turned_cube(structure):
            with_formation = {"$or": [{"_id": label["_id"]}, {"formation.source": label["_id"]}]}
            _withdraw(stored, with_formation, "its k-points lacked the symmetry of the crystal")


def _is_turned_cube(structure: Document) -> bool:
    import spglib

    cell = np.array(structure["cell"])
    traits = np.column_stack([structure["numbers"], structure.get("magmoms") or structure["numbers"]])
    kinds = np.unique(traits.round(3), axis=0, return_inverse=True)[1].ravel().tolist()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        found = spglib.get_symmetry(
            (structure["cell"], structure["positions"] @ np.linalg.inv(cell), kinds), 1e-4
        )
    rotations = np.unique(found["rotations"], axis=0) if found else np.eye(3)[None]
    thirds = rotations[(np.trace(rotations, axis1=1, axis2=2) == 0) & (np.linalg.det(rotations) > 0)]
    cartesian = cell.T @ thirds @ np.linalg.inv(cell.T)
    return len(thirds) == 8 and not np.allclose(cartesian, cartesian.round(), rtol=0, atol=1e-6)


def _withdraw(stored: Stored, query: Document, reason: str) -> None:
    """The numbers stay, for the data sets that were frozen with them. Nothing else reads a failure's."""
    failure = {
        "cause": "outdated",
        "message": f"an earlier release stored this wrongly: {reason}",
        "attempts": 0,
    }
    change = {"$set": {"status": "failed", "failure": failure}, "$unset": {"formation": ""}}
    stored["labels"].update_many(query, change)
