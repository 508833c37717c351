"""Ranking the crystals of a prototype, and choosing which to compute next."""
