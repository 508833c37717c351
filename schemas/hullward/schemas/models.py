"""Models fitted to data sets."""

from mongoengine import DictField, StringField

from hullward.schemas.base import Link, Study


class Model(Study):
    """A fitted model. `settings` went into the fit; `fitted` and the arrays came out of it."""

    kind = StringField(required=True)
    dataset = Link("Dataset", required=True)
    settings = DictField()
    fitted = DictField()
    errors = DictField()

    meta = {"collection": "models", "indexes": ["dataset"]}
