"""Writing MLIP's potential files, and the lines that load one into LAMMPS."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from hullward.errors import InputError
from hullward.files import write_atomically

if TYPE_CHECKING:
    from hullward.mtp.potential import Potential

ACTIVE_SET = b"#MVS_v1.1"
# MLIP has no field for elements, but it keeps a potential's name when it saves it again.
NAME_PREFIX = "hullward_"
# MLIP grades by every coefficient. One that we leave out gets an equation so large that it never counts.
UNGRADED = 1e100
WEIGHTS = ("energy_weight", "force_weight", "stress_weight", "site_en_weight", "weight_scaling")


def write_mtp(potential: Potential, path: str | Path) -> None:
    data = _format(potential).encode()
    if Path(path).suffix.lower() == ".almtp":
        if (active := potential.active_set) is None:
            raise InputError(f"The potential has no active set to put in {path}. Write an .mtp file.")
        weights = int(active.mode == "structure"), 0, 0, int(active.mode == "atom"), active.size_power
        header = "".join(f"\n{name} {weight}" for name, weight in zip(WEIGHTS, weights, strict=True))
        n = potential.n_coefficients
        matrices = np.multiply.outer([UNGRADED, 1 / UNGRADED], np.eye(n)).astype("<f8")
        graded = np.arange(n) if active.columns is None else active.columns
        matrices[:, graded[:, None], graded] = active.rows, active.inverse.T
        data += ACTIVE_SET + f"{header}\n#".encode() + matrices.tobytes()
        # MLIP goes on to list the structure behind each equation, where -1 stands for none.
        data += b"\n#\n" + b"-1 -1\n" * n + b"#\n"
    write_atomically(Path(path), data)


def _braces(values: np.ndarray) -> str:
    """Python's repr of a float reads back to the same bits."""
    return repr(values.tolist()).replace("[", "{").replace("]", "}")


def _format(potential: Potential) -> str:
    basis = potential.basis
    lines = [
        "MTP",
        "version = 1.1.0",
        f"potential_name = {NAME_PREFIX}{'_'.join(potential.elements)}",
        f"scaling = {float(potential.scaling)!r}",
        f"species_count = {len(potential.elements)}",
        "potential_tag = ",
        "radial_basis_type = RBChebyshev",
        f"\tmin_dist = {float(potential.min_dist)!r}",
        f"\tmax_dist = {float(potential.cutoff)!r}",
        f"\tradial_basis_size = {potential.radial.shape[3]}",
        f"\tradial_funcs_count = {basis.n_radial}",
        "\tradial_coeffs",
    ]
    for a, b in np.ndindex(potential.radial.shape[:2]):
        lines += [f"\t\t{a}-{b}", *(f"\t\t\t{_braces(row)}" for row in potential.radial[a, b])]
    lines += [
        f"alpha_moments_count = {basis.n_nodes}",
        f"alpha_index_basic_count = {len(basis.moments)}",
        f"alpha_index_basic = {_braces(basis.moments)}",
        f"alpha_index_times_count = {len(basis.products)}",
        f"alpha_index_times = {_braces(basis.products)}",
        f"alpha_scalar_moments = {len(basis)}",
        f"alpha_moment_mapping = {_braces(basis.functions)}",
        f"species_coeffs = {_braces(potential.species_energies)}",
        f"moment_coeffs = {_braces(potential.linear)}",
    ]
    return "\n".join(lines) + "\n"


def lammps_input(potential: Potential, path: str | Path) -> str:
    """Lines to include after the box is defined, with `units metal`."""
    if not re.fullmatch(r"[\w./+@-]+", str(path)):
        raise InputError(
            f"LAMMPS cannot load a potential from {str(path)!r}. Use letters, digits and ./+@-_ only."
        )
    types = list(enumerate(potential.elements, start=1))
    lines = [
        "# units metal; atom types: " + ", ".join(f"{number} = {symbol}" for number, symbol in types),
        *(f"mass {number} {atomic_masses[atomic_numbers[symbol]]:.6g}" for number, symbol in types),
        f"pair_style mlip load_from={path}",
        "pair_coeff * *",
    ]
    return "\n".join(lines) + "\n"
