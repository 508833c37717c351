"""Large arrays, as NumPy .npz files in GridFS."""

import hashlib
import io
from collections.abc import Mapping

import gridfs
import numpy as np
from pymongo.database import Database

ARRAYS = "arrays"


class ArrayFiles:
    """The files of one GridFS bucket. Each is named by the hash of its bytes, and holds no pickle."""

    def __init__(self, database: Database, bucket: str = ARRAYS) -> None:
        self.bucket = gridfs.GridFSBucket(database, bucket, chunk_size_bytes=2**22)
        self.files, self.chunks = database[f"{bucket}.files"], database[f"{bucket}.chunks"]

    def ensure_indexes(self) -> None:
        """GridFS makes its own only when it writes to an empty bucket, which a restored one is not."""
        self.files.create_index([("filename", 1), ("uploadDate", 1)])
        self.chunks.create_index([("files_id", 1), ("n", 1)], unique=True)

    def save(self, arrays: Mapping[str, np.ndarray]) -> str:
        """Store the arrays unless they are there, and return the file's name."""
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **dict(sorted(arrays.items())))
        name = hashlib.sha256(buffer.getbuffer()).hexdigest()[:32]
        # GridFS lists a file only once its last chunk is in, so a killed upload is never found.
        if not self.files.find_one({"filename": name}):
            buffer.seek(0)
            self.bucket.upload_from_stream(name, buffer)
        return name

    def load(self, name: str) -> dict[str, np.ndarray]:
        """The arrays in the file with this name."""
        content = self.bucket.open_download_stream_by_name(name).read()
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            return dict(archive)
