"""The test set of the ASSYST paper, for any potential against any engine."""
