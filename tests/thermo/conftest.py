import gzip
import io

import ase.io
import pytest


@pytest.fixture(scope="session")
def wbm_frames(shared):
    """Unpacked first: ASE goes back to the start of a compressed file for every frame."""
    text = gzip.decompress((shared / "wbm/wbm-5000.extxyz.gz").read_bytes()).decode()
    return ase.io.read(io.StringIO(text), ":", format="extxyz")
