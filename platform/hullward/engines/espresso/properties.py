"""Band gaps and atomic charges from Quantum ESPRESSO."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.io.cube import read_cube_data
from ase.units import Bohr

from hullward.crystals.symmetry import operations
from hullward.engines import processes
from hullward.engines.espresso.charges import FreeAtom, bader_charges, deformation_charges
from hullward.engines.espresso.files import Namelists, write_namelists
from hullward.engines.espresso.installation import bader_program, execute
from hullward.engines.espresso.kpoints import Grid, irreducible_points, k_grid
from hullward.engines.results import Result

if TYPE_CHECKING:
    from hullward.engines.espresso.engine import Espresso

_PATH_DENSITY = 6  # points per 1/Å along the high-symmetry lines
_ATOM_DISTANCE = 11.0  # Å between the images of a free atom
_METAL = 1e-3  # eV; degenerate levels differ by less


def gap_between(eigenvalues: np.ndarray, electrons: float) -> float:
    """The gap (eV) among band energies of shape (k-points, spins, bands); 0 if a band is partly filled."""
    count = round(electrons)
    levels = np.sort(np.repeat(eigenvalues, 2 // eigenvalues.shape[1], axis=1).reshape(len(eigenvalues), -1))
    gap = levels[:, count].min() - levels[:, count - 1].max()
    return float(gap) if gap > _METAL and abs(electrons - count) < 1e-6 else 0.0


def band_gap(engine: "Espresso", atoms: Atoms) -> Result:
    """The Kohn–Sham gap over the method's grid, a Γ-centred grid and the high-symmetry lines."""
    spacing = engine.spacing(atoms)
    grid = k_grid(atoms, spacing)
    with processes.scratch_folder() as folder:
        output = engine.solve(atoms, folder, grid, keep_density=True)
        eigenvalues = output.eigenvalues
        # Further points can close a gap, but never open one.
        if gap_between(eigenvalues, output.electrons):
            centred = irreducible_points(k_grid(atoms, spacing, centred=True), operations(atoms)[0])
            points = np.vstack([centred, atoms.cell.bandpath(density=_PATH_DENSITY).kpts])
            namelists: Namelists = {
                "control": {"calculation": "bands", "disk_io": "nowf"},
                "electrons": {"diago_thr_init": 1e-6, "diago_full_acc": True},
            }
            bands = engine.execute(
                atoms, folder, np.unique(points.round(8), axis=0), namelists, eigenvalues.shape[2]
            )
            eigenvalues = np.concatenate([eigenvalues, bands.eigenvalues])
    result = output.result(atoms)
    return replace(result, properties=result.properties | {"gap": gap_between(eigenvalues, output.electrons)})


def charges(engine: "Espresso", atoms: Atoms) -> Result:
    """Bader, Hirshfeld and Voronoi deformation density charges, one per atom."""
    symbols = atoms.get_chemical_symbols()
    members = engine.library().members
    valences = np.array([members[symbol].valence for symbol in symbols])
    free = {symbol: _free_atom(engine, symbol) for symbol in set(symbols)}
    with processes.scratch_folder() as folder:
        grid = k_grid(atoms, engine.spacing(atoms))
        result = engine.solve(atoms, folder, grid, keep_density=True).result(atoms)
        density = _density(folder)
        bader = bader_charges(atoms, density, valences, bader_program(), folder)
    hirshfeld, voronoi = deformation_charges(atoms, density, free)
    found = {"bader": bader.tolist(), "hirshfeld": hirshfeld.tolist(), "voronoi": voronoi.tolist()}
    return replace(result, properties=result.properties | found)


@cache
def _free_atom(engine: "Espresso", symbol: str) -> FreeAtom:
    """The densities in pseudopotential files are often those of ions, so the neutral atom is computed."""
    box = bulk(symbol, "fcc", _ATOM_DISTANCE * 2**0.5)
    box.set_initial_magnetic_moments(None)
    with processes.scratch_folder() as folder:
        engine.solve(box, folder, Grid((1, 1, 1)), keep_density=True)
        return FreeAtom.from_box(box, _density(folder))


def _density(folder: Path) -> np.ndarray:
    """The valence density (electrons/Å³) of the run in `folder`."""
    namelists = {
        "inputpp": {"outdir": ".", "plot_num": 0},
        "plot": {"iflag": 3, "output_format": 6, "fileout": "rho.cube"},
    }
    (folder / "pp.in").write_text(write_namelists(namelists))
    execute("pp.x", "pp.in", folder)
    return read_cube_data(str(folder / "rho.cube"))[0] / Bohr**3
