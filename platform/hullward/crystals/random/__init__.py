"""Random symmetric crystals, their perturbations, and the filters that they must pass."""
