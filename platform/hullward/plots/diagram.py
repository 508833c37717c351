"""Temperature–composition diagrams, and free energies against temperature."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from hullward.plots.style import COLOURS, literal, new_figure

if TYPE_CHECKING:
    from hullward.thermo.diagram import Diagram
    from hullward.thermo.free_energy import FreeEnergy

_DASHES = ("--", "-.", ":")
_NARROW = 0.09  # in x: a phase that is never wider gets its name upright beside it


def diagram_figure(
    diagram: "Diagram", name: str = "", overlays: Mapping[str, "Diagram"] | None = None
) -> Figure:
    """Two-phase fields are shaded. Faint lines are the diagrams of resampled free energies."""
    figure, axes = new_figure(6.4, 4.8)
    axes.spines[:].set_visible(True)
    for field in diagram.fields:
        axes.fill_betweenx(*field.outline.T, color="#eceff2", linewidth=0, zorder=0)
    handles: list[Any] = [_draw(axes, diagram, name, color="black", linewidth=1.1, zorder=3)]
    if diagram.samples:
        lines = [line for sample in diagram.samples for line in _lines(sample)]
        alpha = min(0.5, 5 / len(diagram.samples))
        axes.add_collection(LineCollection(lines, color=COLOURS[5], linewidth=0.7, alpha=alpha, zorder=1))
        handles.append(Line2D([], [], color=COLOURS[5], linewidth=0.7, label="Within its statistical errors"))
    for index, (title, other) in enumerate((overlays or {}).items()):
        style = {
            "color": COLOURS[1 + index % 4],
            "linestyle": _DASHES[index % 3],
            "linewidth": 1,
            "zorder": 2,
        }
        handles.append(_draw(axes, other, title, **style))
    if diagram.blanks:
        handles.append(_cover_blanks(axes, diagram))
    _name_phases(axes, diagram)
    first, second = diagram.elements
    axes.set(xlim=(0, 1), ylim=(min(diagram.sections), max(diagram.sections)), ylabel="Temperature (K)")
    axes.set_xlabel(f"Atom fraction of {second} in {first}–{second}")
    named = [handle for handle in handles if handle.get_label()]
    if named:
        figure.legend(handles=named, loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    return figure


def _cover_blanks(axes: Any, diagram: "Diagram") -> Patch:
    """Each section's blanks reach halfway to its neighbours, and hide the samples' lines."""
    kelvins = np.array(list(diagram.sections))
    edges = np.concatenate([kelvins[:1], (kelvins[1:] + kelvins[:-1]) / 2, kelvins[-1:]])
    boxes = [
        [(blank.start, cold), (blank.end, cold), (blank.end, hot), (blank.start, hot)]
        for kelvin, cold, hot in zip(diagram.sections, edges, edges[1:], strict=False)
        for blank in diagram.blanks.get(kelvin, ())
    ]
    look: dict[str, Any] = {"facecolor": "#fff4e0", "edgecolor": COLOURS[4], "hatch": "////", "linewidth": 0}
    axes.add_collection(PolyCollection(boxes, antialiased=False, zorder=1.5, **look))
    return Patch(label="Not known: no model holds here", **look)


def _lines(diagram: "Diagram") -> list[np.ndarray]:
    lines = [field.outline[:, [side, 0]] for field in diagram.fields for side in (1, 2)]
    for point in diagram.invariants:
        lines.append(np.array([(x, point.kelvin) for _, x in (point.points[0], point.points[-1])]))
    # A line phase bounds two fields, and its dashes would fill each other's gaps.
    upright: dict[float, list[float]] = {}
    for line in lines:
        if np.ptp(line[:, 0]) == 0:
            upright.setdefault(line[0, 0], []).extend(line[[0, -1], 1])
    return [line for line in lines if np.ptp(line[:, 0])] + [
        np.array([(x, low), (x, high)]) for x, ends in upright.items() for low, high in _merged(ends)
    ]


def _merged(ends: list[float]) -> list[list[float]]:
    spans: list[list[float]] = []
    for low, high in sorted(zip(ends[::2], ends[1::2], strict=True)):
        if spans and low < spans[-1][1] + 0.1:
            spans[-1][1] = max(high, spans[-1][1])
        else:
            spans.append([low, high])
    return spans


def _draw(axes: Any, diagram: "Diagram", title: str, **style: Any) -> Line2D:
    axes.add_collection(LineCollection(_lines(diagram), **style))
    handle = Line2D([], [], **style)
    handle.set_label(literal(title))
    return handle


def _name_phases(axes: Any, diagram: "Diagram") -> None:
    low, high = min(diagram.sections), max(diagram.sections)
    for name in diagram.stable:
        kelvin, start, end = np.transpose(diagram.spans(name))
        room = np.minimum(kelvin - kelvin.min(), kelvin.max() - kelvin) / (high - low)
        wide = (end - start).max() > _NARROW
        best = int(np.argmax(np.minimum(end - start, 0.6 * room) if wide else room))
        style: dict[str, Any] = {"fontsize": 8, "va": "center", "zorder": 4, "textcoords": "offset points"}
        if wide:
            centre = (start[best] + end[best]) / 2
            rotation = 90 * bool(end[best] - start[best] < 0.014 * len(name))
            axes.annotate(
                literal(name), (centre, kelvin[best]), (0, 0), ha="center", rotation=rotation, **style
            )
        else:
            x, side = (start[best], -1) if end[best] > 0.9 else (end[best], 1)
            axes.annotate(literal(name), (x, kelvin[best]), (7 * side, 0), ha="center", rotation=90, **style)


def free_energy_figure(energies: Mapping[str, "FreeEnergy"]) -> Figure:
    """Each G(T); beside it, each less the first of its composition, with one standard deviation."""
    figure, (left, right) = new_figure(7.0, 3.2, columns=2)
    bases: dict[str, FreeEnergy] = {}
    for name, energy in energies.items():
        (line,) = left.plot(energy.temperatures, energy.values, marker=".", label=literal(name))
        base = bases.setdefault(str({s: round(x, 6) for s, x in energy.fractions.items()}), energy)
        if len(base.values) > 1:
            inside = (base.temperatures[0] <= energy.temperatures) & (
                energy.temperatures <= base.temperatures[-1]
            )
            kelvin, gaps = (
                energy.temperatures[inside],
                energy.values[inside] - base(energy.temperatures[inside]),
            )
            style = {"color": line.get_color(), "marker": ".", "linewidth": 1}
            right.errorbar(kelvin, 1000 * gaps, 1000 * energy.errors[inside], **style)
    left.set(xlabel="Temperature (K)", ylabel="Gibbs energy (eV/atom)")
    right.set(xlabel="Temperature (K)", ylabel="Difference (meV/atom)")
    left.legend(frameon=False, fontsize=8)
    return figure
