"""Screens and their short lists."""

from hullward.schemas.studies.screens import Candidate, Screen

__all__ = ["Candidate", "Screen"]
