"""What a snapshot of the Materials Project says of itself moves from JSON in its arrays into fields."""

import json

from hullward.schemas.migrations.stored import Stored


def migrate(stored: Stored) -> None:
    for reference in list(stored["references"].find({"scale": "mp-2020", "database_version": None})):
        columns = stored.arrays.load(reference["arrays"])
        if "details" in columns:
            fields = json.loads(columns.pop("details").item()) | {"arrays": stored.arrays.save(columns)}
            stored["references"].update_one({"_id": reference["_id"]}, {"$set": fields})
