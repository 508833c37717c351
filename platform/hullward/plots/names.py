"""Places for the names of marks in a crowded figure."""

import numpy as np

_TURNS = np.radians(
    [0, 22.5, -22.5, 45, -45, 67.5, -67.5, 90, -90, 112.5, -112.5, 135, -135, 157.5, -157.5, 180]
)
_GAPS = np.array(
    [0.55, 1.4, 2.4, 3.6, 5.0, 6.6, 8.4, 10.4]
)  # between a mark's centre and its name, in font sizes
_MARK = 0.42  # half the width of a mark, in font sizes


def place_names(
    names: list[str], spots: np.ndarray, away: np.ndarray, lesser: np.ndarray, frame: np.ndarray, font: float
) -> tuple[np.ndarray, np.ndarray]:
    """The offset (n, 2) of each name's centre from its mark, and whether it needs a line to the mark (n,).

    A name goes as near to its spot (n, 2) as the other marks and names allow, by preference in the
    direction `away` (n, 2), off the `lesser` marks (m, 2) and inside the `frame` (its least and greatest
    corner). All are in the unit of the font size, with y upwards.
    """
    spots, lesser, frame = spots / font, lesser / font, frame / font
    halves = np.array([[sum(0.21 if c.isdigit() else 0.32 for c in name) + 0.15, 0.62] for name in names])
    boxes, sizes = spots, np.full(spots.shape, _MARK)
    leaders = np.empty((0, 2))  # points along the lines drawn so far
    offsets, far = np.zeros(spots.shape), np.zeros(len(names), dtype=bool)
    # Lone marks go first, since the names in a crowd need lines anyway.
    crowding = (np.linalg.norm(spots[:, None] - spots, axis=2) < 3).sum(axis=1)
    for index in crowding.argsort(kind="stable"):
        spot, half = spots[index], halves[index]
        angles = np.arctan2(*away[index, ::-1]) + _TURNS
        ways = np.column_stack([np.cos(angles), np.sin(angles)])
        ends = _GAPS[:, None, None] * ways
        tried = (ends + ways / np.abs(ways).max(axis=1, keepdims=True) * half).reshape(-1, 2)
        centres = spot + tried
        lines = spot + np.linspace(0.15, 1, 14)[:, None, None] * ends.reshape(-1, 2)
        named = slice(len(spots), None)
        cost = (
            np.add.outer(_GAPS + 1.5 * (_GAPS[0] < _GAPS), 0.4 * np.abs(_TURNS)).ravel()
            + 100 * _touches(centres, half, boxes, sizes)
            + 100 * ((centres - half < frame[0]) | (centres + half > frame[1])).any(axis=1)
            + 1.2 * _touches(centres, half, lesser, np.full(lesser.shape, 0.2))
            + 5 * _touches(centres, half, leaders, np.zeros(leaders.shape))
            + 5 * sum(_touches(points, np.zeros(2), boxes[named], sizes[named]) for points in lines)
        )
        best = int(cost.argmin())
        offsets[index], far[index] = tried[best], best >= len(_TURNS)
        boxes, sizes = np.vstack([boxes, centres[best]]), np.vstack([sizes, half])
        if far[index]:
            leaders = np.vstack([leaders, lines[:, best]])
    return offsets * font, far


def _touches(centres: np.ndarray, half: np.ndarray, others: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """How many of the other boxes each box overlaps. A box is its centre and half its width and height."""
    across, up = (np.abs(centres[:, None, k] - others[:, k]) < half[k] + halves[:, k] for k in range(2))
    return (across & up).sum(axis=1)
