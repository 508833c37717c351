import os

import pytest


@pytest.fixture(autouse=True)
def environment():
    """A worker pins its settings in the environment."""
    before = set(os.environ)
    yield
    for name in set(os.environ) - before:
        del os.environ[name]
