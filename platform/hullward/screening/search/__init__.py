"""Structure search: the lowest forms of a formula, or the hull of a chemical system."""
