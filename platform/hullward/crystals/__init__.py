"""Crystals as plain data: formulas, prototypes, random crystals and defects."""

from typing import TYPE_CHECKING

from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.lazy import on_first_use

if TYPE_CHECKING:
    from hullward.crystals.random.generation import random_crystals

__all__ = ["Prototype", "get_prototype", "random_crystals"]
__getattr__ = on_first_use(__name__, random_crystals="random.generation")
