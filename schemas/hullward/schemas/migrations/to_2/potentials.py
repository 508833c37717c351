"""A potential's name is in the collection of names by now, and no longer a field of its model."""

from hullward.schemas.migrations import Stored


def migrate(stored: Stored) -> None:
    stored["models"].update_many({"name": {"$exists": True}}, {"$unset": {"name": ""}})
    if "name_1" in stored["models"].index_information():
        stored["models"].drop_index("name_1")
