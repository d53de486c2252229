# SPDX-License-Identifier: GPL-2.0
"""The bar charts that --chart draws."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pibe.support.errors import PibeError
from pibe_kbuild.atomic import write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INCHES_PER_BAR = 0.24
_INCHES_AROUND_PANEL = 1.1
_ROW_FILL = 0.8


@dataclass(frozen=True)
class Bar:
    value: float
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Panel:
    axis: str
    """What the bars measure, and whether that is counted, timed or modelled."""
    series: Mapping[str, Mapping[str, Bar]]
    """The bars, by legend entry and then by row. A lone series has no legend."""
    number_format: str = "{:.1%}"

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(row for bars in self.series.values() for row in bars))


def check_chart_path(path: Path | None) -> None:
    """Refuse a path that cannot take a chart, before the measurements rather than after them."""
    if path is None:
        return
    if not path.parent.is_dir():
        raise PibeError(f"{path.parent} is not a directory; create it for the chart")
    if path.is_dir():
        raise PibeError(f"{path} is a directory; give --chart the name of a file")
    if path.suffix not in ("", ".svg", ".png"):
        raise PibeError(f"a chart cannot be a {path.suffix} file; end the name in .svg or .png")


def write_chart(path: Path, panels: Sequence[Panel]) -> None:
    """Draw the panels one below the other: as PNG if the name says so, and otherwise as SVG."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    heights = [_INCHES_PER_BAR * len(p.rows) * (len(p.series) + 0.5) for p in panels]
    # The viewer chooses the font, which may be wider than the one measured here.
    figure = Figure(
        figsize=(8, sum(heights) + _INCHES_AROUND_PANEL * len(panels)),
        layout=ConstrainedLayoutEngine(w_pad=0.2),
    )
    grid = figure.add_gridspec(len(panels), height_ratios=heights)
    for number, panel in enumerate(panels):
        _draw(figure.add_subplot(grid[number]), panel)

    image = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pibe"}):
        kind = "png" if path.suffix == ".png" else "svg"
        figure.savefig(image, format=kind, metadata={"Date": None, "Creator": None})
    write_atomically(path, image.getvalue())


def _draw(axes: "Axes", panel: Panel) -> None:
    from matplotlib.ticker import PercentFormatter

    rows, thickness = panel.rows, _ROW_FILL / len(panel.series)
    for number, (label, bars) in enumerate(panel.series.items()):
        shift = (number + 0.5) * thickness - _ROW_FILL / 2
        places = [rows.index(row) + shift for row in bars]
        axes.barh(places, [bar.value for bar in bars.values()], 0.95 * thickness, label=label)
        for place, bar in zip(places, bars.values(), strict=True):
            if bar.interval:
                axes.hlines(place, *bar.interval, color="black")
            text = "  " + panel.number_format.format(bar.value)
            axes.text(max(0, bar.value, *(bar.interval or ())), place, text, va="center")
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    if panel.number_format.endswith("%}"):
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel(panel.axis)
    axes.spines[["top", "right"]].set_visible(False)
    if len(panel.series) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
