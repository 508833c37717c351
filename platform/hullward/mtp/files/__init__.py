"""MLIP's files of potentials and of labelled structures."""
