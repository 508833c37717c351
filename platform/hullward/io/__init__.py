"""Users' files: tables, structures, labels and references. Nothing here needs a database."""
