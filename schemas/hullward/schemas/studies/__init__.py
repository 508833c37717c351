"""One module per kind of study, with its `Study` and `Row` classes. A new module is found by itself."""
