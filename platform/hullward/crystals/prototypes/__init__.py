"""Prototypes: a few sites to fill with elements, the spaces that they span, and their first geometries."""
