"""The cache of studies. A study is redone when one of its inputs or the release has changed, and only then.

Labels are not studies: their ids leave out the release, so an upgrade never repeats an engine's work.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from hullward.db import store
from hullward.schemas import Study, content_id
from hullward.version import VERSION

S = TypeVar("S", bound=Study)


def study_id(study: Study, *also: Any) -> str:
    """The id of a study whose input fields alone are set. `also` are further inputs, as plain JSON data."""
    inputs = {key: value for key, value in study.to_mongo().items() if key not in ("_id", "created")}
    return content_id(study._get_collection_name(), inputs, also, VERSION)


def cached(study: S, compute: Callable[[S], object], *also: Any) -> S:
    """The stored study with these inputs, which is computed first if there is none.

    Args:
        study: A new document in which the inputs, and nothing else, are set.
        compute: Sets the outcomes on the document, which has its id by then, and stores its rows and
            arrays. The document is stored after them, so a study that is found is whole.
        also: Inputs that change the outcome but are not worth a field, as plain JSON data.
    """
    identity = study_id(study, *also)
    if found := store.find(type(study), identity):
        return found
    study.id, study.release = identity, VERSION
    compute(study)
    # Another process may have finished first. Everyone then goes on with its document.
    return store.load(type(study), store.save(study))
