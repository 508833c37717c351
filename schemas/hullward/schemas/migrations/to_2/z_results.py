"""What the typed studies have replaced goes last: the untyped results, and JSON inside .npz files."""

import re
import zipfile
from contextlib import suppress

from gridfs import NoFile

from hullward.schemas.migrations import Stored
from hullward.schemas.migrations.to_2.y_queue import UPGRADE


def migrate(stored: Stored) -> None:
    stored["results"].drop()
    # The inputs of queued flows stay until a worker has read them.
    resuming = stored["fireworks"].find({"spec._tasks.job": {"$regex": re.escape(UPGRADE)}}, ["spec._tasks"])
    needed = {name for firework in resuming for name in re.findall("[0-9a-f]{32}", str(firework))}
    for file in list(stored.arrays.files.find({"filename": {"$nin": list(needed)}})):
        with suppress(NoFile):  # Another process may be doing the same.
            with zipfile.ZipFile(stored.arrays.bucket.open_download_stream(file["_id"])) as content:
                holds_json = not {"json.npy", "about.npy"}.isdisjoint(content.namelist())
            if holds_json:
                stored.arrays.bucket.delete(file["_id"])
