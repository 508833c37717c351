"""Moved to `hullward.crystals.checks`."""

from hullward.crystals.checks import check_structure

__all__ = ["check_structure"]
