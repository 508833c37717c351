"""ASSYST (Poul et al., 2025): from a list of elements to a training set."""
