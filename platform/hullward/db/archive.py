"""The whole database as one file: a zip archive of BSON streams, with a manifest of their hashes."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import bson
from bson import json_util
from bson.raw_bson import RawBSONDocument
from pydantic import BaseModel, Field, ValidationError
from pymongo.database import Database
from pymongo.errors import OperationFailure

from hullward.db import merging
from hullward.db.connection import JOB_DATA, JOBS, database, explain, refuse_newer
from hullward.errors import InputError
from hullward.files import replacing
from hullward.progress import log, progress
from hullward.schemas import DOCUMENTS, content_id, migrations
from hullward.schemas.arrays import ARRAYS
from hullward.version import VERSION

MANIFEST = "manifest.json"
MAX_MANIFEST = 2**24  # bytes
# FireWorks' counters are written first, and so read last: they must exceed every number in use.
QUEUE = (
    *("fw_id_assigner", "fw_gridfs.chunks", "fw_gridfs.files"),
    *("launches", "offline_runs", "fireworks", "workflows"),
)
_WRITE_ORDER = [
    f"{ARRAYS}.chunks",
    f"{ARRAYS}.files",
    *(kind._get_collection_name() for kind in DOCUMENTS),
    *(f"{JOB_DATA}.chunks", f"{JOB_DATA}.files", JOBS),
    *QUEUE,
]
_UNPACKED = "hullward-restore."  # before the names of an older dump's collections while they are migrated


class _Member(BaseModel):
    """One collection. `options` and `indexes` are as MongoDB lists them, in its extended JSON."""

    documents: int
    sha256: str
    options: str = "{}"
    indexes: str = "[]"


class _Manifest(BaseModel):
    schema_version: int = Field(ge=1)
    hullward: str
    collections: dict[Annotated[str, Field(pattern=r"^[^$\x00]+$")], _Member]


def dump(path: Path) -> dict[str, int]:
    """Write every collection, read the file back, and return the number of documents in each.

    Work may go on meanwhile: records are read before those that they name, so none dangles.
    """
    source, members = database(), {}
    listed = {entry["name"]: entry for entry in source.list_collections()}
    names = {name for name in listed if not name.startswith(("system.", _UNPACKED))} - {"schema", "claims"}
    with replacing(path) as unfinished:
        with zipfile.ZipFile(unfinished, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name in progress(_in_write_order(names)[::-1], "Dumping", unit="collection"):
                digest, count, is_view = hashlib.sha256(), 0, listed[name]["type"] == "view"
                with archive.open(f"{name}.bson", "w", force_zip64=True) as member:
                    for document in () if is_view else _stored(source, "", name):
                        member.write(document.raw)
                        digest.update(document.raw)
                        count += 1
                members[name] = _Member(
                    documents=count,
                    sha256=digest.hexdigest(),
                    options=json_util.dumps(listed[name]["options"]),
                    indexes=json_util.dumps([] if is_view else source[name].list_indexes()),
                )
            manifest = _Manifest(
                schema_version=migrations.SCHEMA_VERSION, hullward=VERSION, collections=members
            )
            archive.writestr(MANIFEST, manifest.model_dump_json(indent=2))
        _verified_manifest(unfinished)
    return {name: member.documents for name, member in members.items()}


def restore(path: Path) -> dict[str, int]:
    """Check a dump and add what the database lacks. Returns the number added to each collection.

    It may be killed and run again.
    """
    manifest, target, added = _verified_manifest(path), database(), {}
    identity = content_id(manifest.model_dump())
    with zipfile.ZipFile(path) as archive, _up_to_date(archive, manifest, identity) as (names, source):
        merger = merging.Merger(source)
        if not _takes_queue(target, source, identity):
            names -= set(QUEUE)
        names.discard("fw_id_assigner")
        for name in progress(_in_write_order(names), "Restoring", unit="collection"):
            member = manifest.collections.get(name) or _Member(documents=0, sha256="")
            if member.options != "{}" and not target.list_collection_names(filter={"name": name}):
                target.command("create", name, **json_util.loads(member.options))
            added[name] = merger.merge(target[name])
            _add_indexes(target, name, json_util.loads(member.indexes))
    target.schema.update_one({"restoring": identity}, {"$unset": {"restoring": ""}})
    return added


@contextmanager
def _up_to_date(
    archive: zipfile.ZipFile, manifest: _Manifest, identity: str
) -> Iterator[tuple[set[str], merging.Source]]:
    """The names and documents of a dump's collections, in today's schema.

    An older dump is migrated apart from the database's own records. That happens inside the same
    database, since an account may have rights to no other.
    """
    packed = partial(_packed, archive, manifest)
    if manifest.schema_version == migrations.SCHEMA_VERSION:
        yield set(manifest.collections), packed
        return
    target, prefix = database(), f"{_UNPACKED}{identity[:8]}."

    def unpacked() -> set[str]:
        return {
            name.removeprefix(prefix) for name in target.list_collection_names() if name.startswith(prefix)
        }

    def clear() -> None:
        for name in unpacked():
            target.drop_collection(prefix + name)

    clear()
    try:
        stored = migrations.Stored(target, prefix)
        stored.arrays.ensure_indexes()
        for name in progress(manifest.collections, "Unpacking", unit="collection"):
            for batch in merging.batches(packed(name)):
                stored[name].insert_many(batch, ordered=False)
        for version in range(manifest.schema_version, migrations.SCHEMA_VERSION):
            migrations.migrate(stored, version)
        yield unpacked(), partial(_stored, target, prefix)
    finally:
        clear()


def _packed(archive: zipfile.ZipFile, manifest: _Manifest, name: str) -> Iterator[RawBSONDocument]:
    if name in manifest.collections:
        with archive.open(f"{name}.bson") as member:
            yield from bson.decode_file_iter(member, _raw(database()))


def _stored(source: Database, prefix: str, name: str) -> Iterator[RawBSONDocument]:
    return source.get_collection(prefix + name, _raw(source)).find()


def _raw(opened: Database) -> Any:
    """Documents stay bytes, and any field that is read has the type that the database would give."""
    return opened.codec_options.with_options(document_class=RawBSONDocument)


def _takes_queue(target: Database, source: merging.Source, identity: str) -> bool:
    """Whether the dump's queue can move in. FireWorks numbers its documents, so two cannot be merged."""
    for counters in source("fw_id_assigner"):
        highest = {key: counters[key] for key in ("next_fw_id", "next_launch_id")}
        target.fw_id_assigner.update_one({}, {"$max": highest, "$setOnInsert": {"_id": -1}}, upsert=True)
    if next(iter(source("fireworks")), None) is None:
        return False
    if not any(target[name].find_one({}, ["_id"]) for name in ("fireworks", "launches", "workflows")):
        # What a restore that was killed has left of the queue is then known for its own.
        target.schema.update_one({}, {"$set": {"restoring": identity}})
    if target.schema.find_one({"restoring": identity}):
        return True
    log.warning("The database has a queue of its own, so the dump's is left out. Campaigns refill theirs")
    return False


def _add_indexes(target: Database, name: str, indexes: list[dict[str, Any]]) -> None:
    for index in (index for index in indexes if index["name"] != "_id_"):
        try:
            target.command("createIndexes", name, indexes=[index])
        except OperationFailure as error:
            log.warning("The index %s of %s is left out: %s", index["name"], name, explain(error))


def _in_write_order(names: set[str]) -> list[str]:
    return [name for name in _WRITE_ORDER if name in names] + sorted(names - set(_WRITE_ORDER))


def _verified_manifest(path: Path) -> _Manifest:
    try:
        with zipfile.ZipFile(path) as archive:
            if MANIFEST not in archive.namelist():
                raise ValueError(f"it holds no {MANIFEST}")
            with archive.open(MANIFEST) as member:
                stated = json.loads(member.read(MAX_MANIFEST))
            if isinstance(stated, dict) and isinstance(stated.get("schema_version"), int):
                refuse_newer(stated["schema_version"], str(path))
            manifest = _Manifest.model_validate(stated)
            for name, entry in manifest.collections.items():
                with archive.open(f"{name}.bson") as member:
                    if hashlib.file_digest(member, "sha256").hexdigest() != entry.sha256:  # type: ignore[call-overload]
                        raise ValueError(f"the collection {name} has changed")
            return manifest
    except (ValidationError, json.JSONDecodeError, UnicodeError):
        reason: object = f"its {MANIFEST} is another program's"
    # zipfile raises RuntimeError for a password, and for a compression that it does not know.
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError) as error:
        reason = error
    raise InputError(f"{path} is not a whole dump of hullward: {reason}. `hullward db dump` writes one")
