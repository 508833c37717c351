"""One layer of the network for a run of centres, forward and in reverse."""

from typing import NamedTuple

import numpy as np

from hullward.foundation.kernels.edges import Edges
from hullward.foundation.kernels.layout import Features, Layer
from hullward.foundation.kernels.messages import receive, send_back
from hullward.foundation.kernels.updates import add_atom, gate, gate_back, multiply, rotate
from hullward.lanes import kernel, routine

# As NumPy's types, since numba would compile `multiply` once for each of Python's constants.
_START, _ADD, _WRITE = np.int64(0), np.True_, np.False_


class Stage(NamedTuple):
    """What enters a layer, or the gradient by it: what each atom sends, and each centre's update so far."""

    sent: Features
    update: Features


class Run(NamedTuple):
    """The centres from `first` on that one thread computes, and its buffers for a few of them at a time.

    `sites` is empty, or holds for every centre the (16, 16) average over the symmetry of its site.
    """

    first: int
    edges: Edges
    sites: np.ndarray
    summed: Features
    gated: Features
    scratch: np.ndarray


@routine
def _symmetrise(run: Run, features: Features, first: int, count: int) -> None:
    if len(run.sites):
        for centre in range(first, first + count):
            rotate(run.sites, centre, features, centre, features, centre)


@kernel
def forward(layer: Layer, run: Run, stage: Stage, following: Stage) -> None:
    """Completes the centres' updates in `stage`, and writes their part of the `following` one."""
    centres = len(run.edges.ends) - 1
    for low in range(0, centres, run.summed.atoms):
        count, first = min(run.summed.atoms, centres - low), run.first + low
        for k in range(count):
            receive(layer, run.edges, low + k, stage.sent, run.summed, k)
        multiply(run.summed, _START, layer.mix.forward, stage.update, first, count, _ADD)
        _symmetrise(run, stage.update, first, count)
        for k in range(count):
            gate(layer.norm, stage.update, first + k, run.gated, k)
        multiply(run.gated, _START, layer.send.forward, following.sent, first, count, _WRITE)
        multiply(run.gated, _START, layer.skip.forward, following.update, first, count, _WRITE)


@kernel
def backward(layer: Layer, run: Run, stage: Stage, by_following: Stage, by_stage: Stage) -> None:
    """Writes the gradient by the centres' updates, and adds to those by their senders and edges."""
    centres = len(run.edges.ends) - 1
    for low in range(0, centres, run.summed.atoms):
        count, first = min(run.summed.atoms, centres - low), run.first + low
        multiply(by_following.sent, first, layer.send.backward, run.gated, _START, count, _WRITE)
        multiply(by_following.update, first, layer.skip.backward, run.gated, _START, count, _ADD)
        for k in range(count):
            gate_back(layer.norm, stage.update, first + k, run.gated, k, by_stage.update)
        _symmetrise(run, by_stage.update, first, count)
        multiply(by_stage.update, first, layer.mix.backward, run.summed, _START, count, _WRITE)
        for k in range(count):
            send_back(layer, run.edges, low + k, stage.sent, run.summed, k, by_stage.sent, run.scratch)


@kernel
def spread(centres: Features, centre_of: np.ndarray, turns: np.ndarray, atoms: Features) -> None:
    """Gives each atom the features of its centre, turned by its matrix in `turns`."""
    for atom in range(len(centre_of)):
        rotate(turns, atom, centres, centre_of[atom], atoms, atom)


@kernel
def fold(by_atoms: Features, centre_of: np.ndarray, inverses: np.ndarray, by_centres: Features) -> None:
    """The reverse of `spread`. It adds to `by_centres`, and uses up `by_atoms`."""
    for atom in range(len(centre_of)):
        rotate(inverses, atom, by_atoms, atom, by_atoms, atom)
        add_atom(by_atoms, atom, by_centres, centre_of[atom])
