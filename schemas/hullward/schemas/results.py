"""Untyped outcomes of jobs."""

from mongoengine import DictField, StringField

from hullward.schemas.base import Record


class Result(Record):
    """The outcome of any other job, under the hash of its inputs."""

    kind = StringField(required=True)
    inputs = DictField()
    values = DictField()
    arrays = StringField()

    meta = {"collection": "results", "indexes": ["kind"]}
