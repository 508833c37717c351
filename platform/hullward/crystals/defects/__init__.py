"""Point defects, planar defects and solid solutions."""
