# SPDX-License-Identifier: GPL-2.0
"""Lay out a call graph in columns, with callers to the left of their callees."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from grandalf.graphs import Edge, Graph, Vertex
from grandalf.layouts import SugiyamaLayout

# In pixels, for the page's monospaced font.
_LETTER, _PADDING, _HEIGHT = 6.7, 12, 20
_COLUMN_GAP, _ROW_GAP, _PART_GAP, _MARGIN = 40, 8, 24, 12
_MAX_LETTERS = 32
_PAGE_WIDTH = 1150

_Point = tuple[float, float]


class Box(NamedTuple):
    function: str
    label: str
    x: float
    y: float
    width: float
    height: float


class Path(NamedTuple):
    data: str
    """The path in the syntax of SVG's "d" attribute."""
    backwards: bool


@dataclass
class Part:
    """A connected part of the graph. Its boxes and paths are relative to its corner."""

    boxes: list[Box] = field(default_factory=list)
    paths: dict[tuple[str, str], Path] = field(default_factory=dict)
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0


class Drawing(NamedTuple):
    parts: list[Part]
    width: float
    height: float


@dataclass
class _View:
    """A vertex's size for grandalf, which lays out from the top down, so the axes are swapped."""

    h: float
    w: float = _HEIGHT
    xy: _Point = (0, 0)


def draw(edges: list[tuple[str, str]], labels: Mapping[str, str]) -> Drawing:
    vertices = {function: Vertex(function) for edge in edges for function in edge}
    for function, vertex in vertices.items():
        vertex.view = _View(len(_shorten(labels[function])) * _LETTER + _PADDING)
    # Given all the edges at once, grandalf would order them by their addresses in memory.
    graph = Graph()
    for caller, callee in edges:
        graph.add_edge(Edge(vertices[caller], vertices[callee]))
    parts = []
    for component in graph.C:
        layout = SugiyamaLayout(component)
        layout.xspace, layout.yspace, layout.dw, layout.dh = _ROW_GAP, _COLUMN_GAP, 0, 0
        # A cycle has no function without a caller.
        roots = [vertex for vertex in component.sV if not vertex.e_in()] or list(component.sV)[:1]
        layout.init_all(roots, optimize=True)
        layout.draw(4)
        parts.append(_as_part(layout, labels))
    return _pack(parts)


def _shorten(label: str) -> str:
    return label if len(label) <= _MAX_LETTERS else label[: _MAX_LETTERS - 1] + "…"


def _as_part(layout: SugiyamaLayout, labels: Mapping[str, str]) -> Part:
    views = [vertex.view for layer in layout.layers for vertex in layer]
    top = min(view.xy[0] - view.w / 2 for view in views)
    part = Part(height=max(view.xy[0] + view.w / 2 for view in views) - top)
    column_widths = {view.xy[1]: view.h for view in sorted(views, key=lambda view: view.h)}

    def sides(vertex: Vertex) -> list[_Point]:
        """Edges run level through the whole of a column, and bend only between two."""
        y, x = vertex.view.xy
        return [(x + side * column_widths[x] / 2, y - top) for side in (-1, 1)]

    for vertex in layout.g.sV:
        (left, y), (right, _) = sides(vertex)
        label = _shorten(labels[vertex.data])
        part.boxes.append(Box(vertex.data, label, left, y - _HEIGHT / 2, right - left, _HEIGHT))
        part.width = max(part.width, right)
    for edge in layout.g.sE:
        stops = layout.ctrls[edge].values() if edge in layout.ctrls else edge.v
        points = sorted(point for stop in stops for point in sides(stop))[1:-1]
        caller, callee = edge.v
        backwards = caller.view.xy[1] > callee.view.xy[1]
        part.paths[caller.data, callee.data] = Path(_curve(points), backwards)
    return part


def _pack(parts: list[Part]) -> Drawing:
    """Fill rows with the parts, tallest first."""
    room = max([_PAGE_WIDTH, *(part.width for part in parts)])
    x = y = right = bottom = 0.0
    for part in sorted(parts, key=lambda part: -part.height):
        if x + part.width > room:
            x, y = 0, bottom + _PART_GAP
        part.x, part.y = x + _MARGIN, y + _MARGIN
        right, bottom = max(right, x + part.width), max(bottom, y + part.height)
        x += part.width + 2 * _PART_GAP
    return Drawing(parts, right + 2 * _MARGIN, bottom + 2 * _MARGIN)


def _curve(points: list[_Point]) -> str:
    steps = ["M{:.1f} {:.1f}".format(*points[0])]
    for (x0, y0), (x1, y1) in pairwise(points):
        middle = (x0 + x1) / 2
        steps.append(f"C{middle:.1f} {y0:.1f} {middle:.1f} {y1:.1f} {x1:.1f} {y1:.1f}")
    return "".join(steps)
