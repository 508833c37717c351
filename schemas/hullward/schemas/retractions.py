"""Labels that a user has withdrawn."""

from mongoengine import BooleanField

from hullward.schemas.base import Record


class Retraction(Record):
    """While `active`, the labels of the method with this id enter no hull, screen or validation."""

    active = BooleanField(required=True)

    meta = {"collection": "retractions"}
