"""The database as an OPTIMADE provider."""
