"""One module per format of structure file. Each has `read(path, reading)`, which gives its `Atoms`."""

FORMATS = ("extxyz", "cif", "poscar", "vasprun", "outcar", "pw", "deepmd", "pacemaker")
