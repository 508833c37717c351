"""The compiled loops of a moment tensor potential."""
