"""Vacancies, antisites, and tetrahedral and octahedral interstitials, one for each distinct site."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atom, Atoms
from ase.geometry import find_mic
from scipy.spatial import Voronoi, cKDTree

from hullward.crystals.cells import bond_length
from hullward.crystals.random.filters import hard_radii
from hullward.crystals.symmetry import symmetry

# The sorted cosines of the angles at the centre of each regular polyhedron.
_POLYHEDRA = {"tetrahedral": (4, [-1 / 3] * 6), "octahedral": (6, [-1.0] * 3 + [0.0] * 12)}
_IRREGULARITY = 0.22  # RMS of the cosines; the tetrahedron of bcc has 0.19
_SHELL_GAP = 1.15
_TIGHTEST = 0.52  # of the bond length; the octahedron of bcc has 0.58
_PER_KIND = 2
_SAME_SITE = 0.3  # Å


class Defect(NamedTuple):
    kind: str
    name: str
    atoms: Atoms


def point_defects(host: Atoms, supercell: Atoms, elements: Sequence[str]) -> Iterator[Defect]:
    """The defects of the primitive cell `host`, each in a copy of its `supercell`, with any of `elements`."""
    found = symmetry(host)
    for number, site in enumerate(np.unique(found.equivalent_atoms), 1):
        offsets = host.cell.scaled_positions(supercell.positions - host.positions[site])
        index = int(np.abs(offsets - offsets.round()).max(axis=1).argmin())
        where = f"site {number} ({host.symbols[site]}, {found.wyckoffs[site]})"
        vacancy = supercell.copy()
        del vacancy[index]
        if len(vacancy):
            yield Defect("vacancy", f"vacancy on {where}", vacancy)
        for symbol in elements:
            if symbol != host.symbols[site]:
                antisite = supercell.copy()
                antisite.symbols[index] = symbol
                yield Defect("antisite", f"{symbol} on {where}", antisite)
    bond = bond_length(host)
    for kind, holes in interstitial_sites(host).items():
        for number, hole in enumerate(holes, 1):
            for symbol in elements:
                yield Defect(
                    "interstitial",
                    f"{symbol} in {kind} hole {number}",
                    _inserted(supercell, symbol, hole, bond),
                )


def _inserted(supercell: Atoms, symbol: str, hole: np.ndarray, bond: float) -> Atoms:
    """The neighbours give way first: an atom in a bare hole overlaps them, beyond any training set."""
    atoms, radii = supercell.copy(), hard_radii([symbol, *supercell.symbols.species()])
    contacts = np.array([radii[symbol] + radii[other] for other in atoms.symbols])
    vectors, distances = find_mic(atoms.positions - hole, atoms.cell)
    wanted = np.maximum(distances, np.maximum(0.78 * bond, 1.08 * contacts))
    atoms.positions += vectors * (wanted / distances - 1)[:, None]
    return atoms + Atom(symbol, hole)


def interstitial_sites(host: Atoms) -> dict[str, list[np.ndarray]]:
    """By kind, the roomiest distinct centres (Å) of nearly regular polyhedra of atoms."""
    bond, found = bond_length(host), symmetry(host)
    atoms = _surroundings(host, 2.5 * bond)
    tree = cKDTree(atoms)
    # An octahedron that is flattened, as in bcc, has its centre between two atoms and at no Voronoi vertex.
    voronoi = Voronoi(atoms)
    points = np.vstack([voronoi.vertices, atoms[voronoi.ridge_points].mean(axis=1)])
    points = points[(np.abs(host.cell.scaled_positions(points) - 0.5) <= 0.501).all(axis=1)]
    sites: dict[str, list[np.ndarray]] = {}
    for kind, (corners, regular) in _POLYHEDRA.items():
        centres = atoms[tree.query(points, corners)[1]].mean(axis=1)
        distances, nearest = tree.query(centres, corners + 1)
        directions = (atoms[nearest[:, :-1]] - centres[:, None]) / np.maximum(distances[:, :-1, None], 1e-9)
        first, second = np.triu_indices(corners, 1)
        cosines = np.sort((directions[:, first] * directions[:, second]).sum(axis=2), axis=1)
        good = np.sqrt(((cosines - regular) ** 2).mean(axis=1)) < _IRREGULARITY
        good &= (distances[:, -1] > _SHELL_GAP * distances[:, -2]) & (distances[:, 0] > _TIGHTEST * bond)
        sites[kind], taken = [], np.empty((0, 3))
        for centre in centres[good][np.argsort(-distances[good, 0].round(4), kind="stable")]:
            fractional = host.cell.scaled_positions(centre)
            apart = np.linalg.norm(
                (taken - fractional - (taken - fractional).round()) @ host.cell.array, axis=1
            )
            if len(sites[kind]) < _PER_KIND and not (apart < _SAME_SITE).any():
                sites[kind].append(centre)
                taken = np.vstack([taken, found.rotations @ fractional + found.translations])
    return sites


def _surroundings(host: Atoms, reach: float) -> np.ndarray:
    """The positions of all atoms and images within `reach` Å of the cell."""
    margin = reach * host.cell.reciprocal().lengths()
    extent = np.ceil(margin).astype(int)
    shifts = np.indices(2 * extent + 1).reshape(3, -1).T - extent
    fractional = (host.get_scaled_positions() + shifts[:, None]).reshape(-1, 3)
    return fractional[(np.abs(fractional - 0.5) <= 0.5 + margin).all(axis=1)] @ host.cell.array
