"""Fitting a moment tensor potential."""
