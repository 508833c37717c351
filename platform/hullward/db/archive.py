"""The whole database as one file: a zip archive of BSON streams, with a manifest of their hashes."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bson
from bson.raw_bson import RawBSONDocument
from pymongo import ReplaceOne
from pymongo.database import Database

from hullward.db import store
from hullward.db.connection import JOBS, database, refuse_newer, upgrade_schema
from hullward.errors import InputError
from hullward.files import replacing
from hullward.progress import log, progress
from hullward.schemas import DOCUMENTS, Campaign, Label, Schema, content_id, migrations
from hullward.schemas.arrays import ARRAYS
from hullward.schemas.labels import Claim
from hullward.version import VERSION

MANIFEST = "manifest.json"
# FireWorks numbers its documents from 1, so two queues cannot be merged. Its counters are written first,
# and so read last: they must exceed every number in use.
QUEUE = (
    *("fw_id_assigner", "fw_gridfs.chunks", "fw_gridfs.files"),
    *("launches", "offline_runs", "fireworks", "workflows"),
)
_WRITE_ORDER = [
    f"{ARRAYS}.chunks",
    f"{ARRAYS}.files",
    *(kind._get_collection_name() for kind in DOCUMENTS),
    JOBS,
    *QUEUE,
]
_LEFT_OUT = {Schema._get_collection_name(), Claim._get_collection_name()}
_BATCH_BYTES = 2**24
_RAW = bson.CodecOptions(document_class=RawBSONDocument)


def dump(path: Path) -> dict[str, int]:
    """Write every collection, read the file back, and return the number of documents in each.

    Work may go on meanwhile: records are read before those that they name, so none dangles.
    """
    source = database()
    names = {name for name in source.list_collection_names() if not name.startswith("system.")} - _LEFT_OUT
    collections: dict[str, dict[str, Any]] = {}
    with replacing(path) as partial:
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name in progress(_in_write_order(names)[::-1], "Dumping", unit="collection"):
                digest, count = hashlib.sha256(), 0
                with archive.open(f"{name}.bson", "w", force_zip64=True) as member:
                    for document in source.get_collection(name, _RAW).find():
                        member.write(document.raw)
                        digest.update(document.raw)
                        count += 1
                collections[name] = {"documents": count, "sha256": digest.hexdigest()}
            manifest = {
                "schema_version": migrations.SCHEMA_VERSION,
                "hullward": VERSION,
                "collections": collections,
            }
            archive.writestr(MANIFEST, json.dumps(manifest, indent=2))
        _verified_manifest(partial)
    return {name: entry["documents"] for name, entry in collections.items()}


def restore(path: Path) -> dict[str, int]:
    """Check a dump and add what the database lacks. Returns the number added to each collection."""
    manifest = _verified_manifest(path)
    version, names = manifest["schema_version"], set(manifest["collections"])
    refuse_newer(version, str(path))
    target = database()
    if version < migrations.SCHEMA_VERSION:
        if target.schema.find_one({"restoring": content_id(manifest)}) is None and any(
            store.collection(k).find_one() for k in DOCUMENTS
        ):
            raise InputError(
                f"{path} has the older schema version {version}. Restore it into an empty database first"
            )
        target.schema.update_one({}, {"$set": {"restoring": content_id(manifest)}})
    with zipfile.ZipFile(path) as archive:
        _refuse_namesakes(archive, names)
        queued = target.fireworks.find_one(sort=[("fw_id", -1)]) or target.fw_id_assigner.find_one(
            {"next_fw_id": {"$gt": 1}}
        )
        if queued and names.intersection(QUEUE):
            log.warning(
                "The database has a queue of its own, so the dump's is left out. Campaigns refill theirs"
            )
            names -= set(QUEUE)
        added = {
            name: sum(_add(target, name, batch) for batch in _batches(archive, name))
            for name in progress(_in_write_order(names), "Restoring", unit="collection")
        }
    upgrade_schema(target, version)
    target.schema.update_one({}, {"$unset": {"restoring": ""}})
    # GridFS makes its indexes only when it writes to an empty bucket.
    target[f"{ARRAYS}.files"].create_index([("filename", 1), ("uploadDate", 1)])
    target[f"{ARRAYS}.chunks"].create_index([("files_id", 1), ("n", 1)], unique=True)
    return added


def _in_write_order(names: set[str]) -> list[str]:
    return [name for name in _WRITE_ORDER if name in names] + sorted(names - set(_WRITE_ORDER))


def _verified_manifest(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            manifest: dict[str, Any] = json.loads(archive.read(MANIFEST))
            for name, entry in manifest["collections"].items():
                with archive.open(f"{name}.bson") as member:
                    if hashlib.file_digest(member, "sha256").hexdigest() != entry["sha256"]:  # type: ignore[call-overload]
                        raise ValueError(f"the collection {name} has changed")
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a whole dump of hullward: {error}") from None
    return manifest


def _batches(archive: zipfile.ZipFile, name: str) -> Iterator[list[RawBSONDocument]]:
    batch, size = [], 0
    with archive.open(f"{name}.bson") as member:
        for document in bson.decode_file_iter(member, _RAW):
            batch.append(document)
            size += len(document.raw)
            if size > _BATCH_BYTES or len(batch) == store.BATCH:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _refuse_namesakes(archive: zipfile.ZipFile, names: set[str]) -> None:
    """A campaign's id is only its name, so two different ones may share it."""
    campaigns = store.collection(Campaign)
    for batch in _batches(archive, campaigns.name) if campaigns.name in names else ():
        for campaign in batch:
            if campaigns.find_one({"_id": campaign["_id"], "created": {"$ne": campaign["created"]}}):
                raise InputError(f"the database already has another campaign named {campaign['_id']!r}")


def _bettered_by(label: RawBSONDocument) -> dict[str, Any]:
    """A result takes the place of a failure, and a formation energy that of one from fewer starts."""
    starts = label.get("properties", {}).get("starts", 0)
    return {"$or": [{"status": "failed"}, {"properties.starts": {"$lt": starts}}]}


def _add(target: Database, name: str, batch: list[RawBSONDocument]) -> int:
    collection = target[name]
    if name == "fw_id_assigner":
        return collection.bulk_write(
            [ReplaceOne({"_id": d["_id"]}, d, upsert=True) for d in batch]
        ).upserted_count
    present = set(collection.distinct("_id", {"_id": {"$in": [document["_id"] for document in batch]}}))
    new = [document for document in batch if document["_id"] not in present]
    if new:
        collection.insert_many(new, ordered=False)
    if name != Label._get_collection_name():
        return len(new)
    repairs: list[ReplaceOne[Any]] = [
        ReplaceOne({"_id": d["_id"], **_bettered_by(d)}, d)
        for d in batch
        if d["_id"] in present and d["status"] == "done"
    ]
    return len(new) + (collection.bulk_write(repairs).modified_count if repairs else 0)
