"""From version 1 to 2: typed studies take the place of `results`, and names get a collection."""
