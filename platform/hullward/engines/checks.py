"""Moved to `hullward.crystals.checks`."""

from hullward.crystals.checks import PARTIAL, check_structure

__all__ = ["PARTIAL", "check_structure"]
