"""Our kernel as a pair style of LAMMPS."""
