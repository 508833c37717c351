"""The same hulls to zoom, turn and point at, with plotly inside the page."""

import html
from typing import TYPE_CHECKING, Any

import numpy as np
import plotly.io
from matplotlib import colormaps
from matplotlib.colors import to_hex

from hullward.crystals.formulas import pretty_formula
from hullward.plots import hull as printed
from hullward.plots.hull import MARKS, OVERLAY, coordinates, groups, tie_lines
from hullward.plots.style import GREY

if TYPE_CHECKING:
    from hullward.thermo.sections import Section

_WIDTH, _HEIGHT, _FONT = 880, 640, 13  # pixels: the plot's usual width, its height and the names
_MARGIN = 0.08  # around a triangle or tetrahedron, whose edges are 1 long


def hull_widget(
    hull: "Section", overlay: "Section | None" = None, overlay_name: str = "", ceiling: float = 0.2
) -> str:
    """A piece of HTML that needs no network."""
    points, shaded = coordinates(hull), len(hull.elements) in (3, 4)
    line = {"color": GREY, "width": 1}
    ties = _trace(tie_lines(hull, points), mode="lines", line=line, name="tie lines")
    traces = [ties] if len(hull.elements) <= 4 else []
    for origin, stable, unstable in groups(hull, ceiling):
        _, symbol, colour = MARKS[origin]
        if unstable:
            above: dict[str, Any] = {
                "symbol": symbol,
                "color": "white",
                "line": {"color": colour, "width": 1},
            }
            if shaded:
                first = not any("colorbar" in trace.get("marker", ()) for trace in traces)
                above |= _shading(hull.distances[unstable], ceiling) | {"showscale": first}
            traces.append(_marks(hull, unstable, f"{origin}, unstable", 7, above))
        if stable:
            traces.append(_marks(hull, stable, f"{origin}, stable", 11, {"symbol": symbol, "color": colour}))
    if overlay:
        name, line = html.escape(overlay_name), {"color": OVERLAY, "dash": "dash", "width": 2}
        path = tie_lines(overlay, coordinates(overlay))
        drawn = np.flatnonzero(overlay.distances <= ceiling * (len(hull.elements) == 2)).tolist()
        cross = {"symbol": "x", "color": OVERLAY}
        # In a simplex, the crosses lie on the other hull's marks and must not hide their text.
        shown = {"legendgroup": "overlay", "showlegend": False, "hoverinfo": "skip" if shaded else "text"}
        traces += [
            _trace(path, mode="lines", line=line, name=name, legendgroup="overlay"),
            _marks(overlay, drawn, name, 7, cross) | shown,
        ]
    figure = {"data": traces, "layout": _layout(hull, ceiling)}
    options = {"displaylogo": False, "showSendToCloud": False, "responsive": True}
    return str(plotly.io.to_html(figure, options, full_html=False, validate=False, div_id="hull"))


def _marks(
    hull: "Section", indices: list[int], name: str, size: int, marker: dict[str, Any]
) -> dict[str, Any]:
    rows = hull.rows
    return _trace(
        coordinates(hull)[indices],
        mode="markers",
        name=name,
        marker=marker | {"size": size / 2 if len(hull.elements) == 4 else size},
        hovertext=[_describe(rows[index]) for index in indices],
        hoverinfo="text",
    )


def _shading(distances: np.ndarray, ceiling: float) -> dict[str, Any]:
    shades = [[share, to_hex(colormaps[printed.SHADES](share))] for share in np.linspace(0, 1, 9).tolist()]
    bar = {"title": {"text": printed.DISTANCE, "side": "right"}, "len": 0.5, "y": 0.3, "thickness": 14}
    return {"color": distances.tolist(), "cmin": 0, "cmax": ceiling, "colorscale": shades, "colorbar": bar}


def _trace(points: np.ndarray, **style: Any) -> dict[str, Any]:
    columns = {
        axis: [None if np.isnan(value) else round(value, 6) for value in column.tolist()]
        for axis, column in zip("xyz", points.T, strict=False)
    }
    return {"type": "scatter3d" if "z" in columns else "scatter", "hoverinfo": "skip", **columns, **style}


def _describe(row: dict[str, Any]) -> str:
    spread = "" if row["uncertainty"] is None else f" ± {row['uncertainty']:.3f}"
    origin = " ".join(filter(None, (row["origin"], row["source"], row["id"])))
    products, apart = " + ".join(map(pretty_formula, row["products"])), row["e_decomposition"]
    lines = (
        f"{pretty_formula(row['formula'])} ({origin})",
        f"Formation energy: {row['e_form']:.4f}{spread} eV/atom",
        "Stable" if row["stable"] else f"{row['e_above_hull']:.4f} eV/atom above the hull",
        f"{abs(apart):.4f} eV/atom {'below' if apart < 0 else 'above'} {products}" if apart else "",
    )
    return "<br>".join(map(html.escape, filter(None, lines)))


def _layout(hull: "Section", ceiling: float) -> dict[str, Any]:
    size, flat = len(hull.elements), printed.flat_coordinates(hull)
    layout: dict[str, Any] = {"hovermode": "closest", "showlegend": True, "legend": {"y": 0.94}}
    if size not in (3, 4):
        x, y = ({"title": {"text": text}, "zeroline": False} for text in printed.axis_titles(hull))
        layout |= {"xaxis": x, "yaxis": y, "height": _HEIGHT, "margin": {"t": 20, "r": 10}}
        if size > 2:
            return layout
        span = np.maximum(np.ptp(flat[hull.distances <= ceiling], axis=0), 1e-3)
        return layout | {"annotations": _names(hull, flat / span * 0.8 * [_WIDTH, _HEIGHT - 100], ceiling)}
    layout |= {"height": _HEIGHT, "margin": dict.fromkeys("tblr", 0)}
    low, high = flat[:, 1].min() - _MARGIN, flat[:, 1].max() + _MARGIN
    names = _names(hull, flat * _HEIGHT / (high - low), ceiling)
    if size == 3:
        y = {"visible": False, "range": [low, high]}
        x = {"visible": False, "range": [-_MARGIN, 1 + _MARGIN], "scaleanchor": "y"}
        return layout | {"xaxis": x, "yaxis": y, "annotations": names}
    # The printed view, without perspective. The page is then two units of the scene's aspect ratio high.
    right, up = printed.VIEW.T
    towards = np.cross(right, up)
    centre = printed.VIEW @ (flat.min(axis=0) + flat.max(axis=0)) / 2
    centre += towards * (coordinates(hull)[hull.fractions.argmax(axis=0)] @ towards).mean()
    camera = {"eye": _xyz(3 * towards), "up": _xyz(np.eye(3)[2]), "projection": {"type": "orthographic"}}
    scene = {f"{axis}axis": {"visible": False, "range": [c - 1, c + 1]} for axis, c in _xyz(centre).items()}
    box = {"aspectmode": "manual", "aspectratio": _xyz(np.full(3, 4 / (high - low)))}
    return layout | {"scene": scene | box | {"camera": camera, "annotations": names}}


def _xyz(vector: np.ndarray) -> dict[str, float]:
    return dict(zip("xyz", vector.tolist(), strict=False))


def _names(hull: "Section", spots: np.ndarray, ceiling: float) -> list[dict[str, Any]]:
    """The stable phases' names, placed for the first view, in which the entries lie at `spots` (pixels)."""
    shown = spots[hull.distances <= ceiling]
    frame = np.array([shown.min(axis=0) - 3 * _FONT, shown.max(axis=0) + 3 * _FONT])
    offsets, far = printed.name_places(hull, spots, ceiling, frame, _FONT)
    style = {"font": {"size": _FONT}, "bgcolor": "rgba(255,255,255,0.8)", "borderpad": 0, "borderwidth": 0}
    line = {"arrowhead": 0, "arrowwidth": 1, "arrowcolor": printed.LEADER, "standoff": 5}
    return [
        {"text": pretty_formula(hull.entries[index].formula), **_xyz(point), **style}
        | ({"ax": x, "ay": -y, **line} if pointed else {"showarrow": False, "xshift": x, "yshift": y})
        | {"xanchor": "center", "yanchor": "middle"}
        for index, point, (x, y), pointed in zip(
            hull.stable, coordinates(hull)[hull.stable], offsets.tolist(), far, strict=True
        )
    ]
