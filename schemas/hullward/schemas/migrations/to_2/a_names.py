"""In version 1 a name was a field, and stood for the newest record that had it."""

from hullward.schemas.base import content_id
from hullward.schemas.migrations import Stored


def migrate(stored: Stored) -> None:
    for kind in ("datasets", "references", "models"):
        named = stored[kind].find({"name": {"$type": "string"}}, ["name", "created"]).sort("created")
        stored.insert(
            "names",
            (
                {
                    "_id": content_id(kind, name),
                    "kind": kind,
                    "name": name,
                    "target": record["_id"],
                    "created": record.get("created"),
                    "updated": record.get("created"),
                }
                for name, record in {record["name"]: record for record in named}.items()
            ),
        )
