"""The style of every figure: one colour and marker for each model, a fixed layout, and saving."""

import atexit
import math
import re
import shutil
import tempfile
import textwrap
import warnings
import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
lazy import matplotlib as mpl
lazy from fontTools.ttLib import TTFont
lazy from matplotlib import font_manager
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D
lazy from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ssgp_bench.reporting.formatting import format_superscript
lazy from ssgp_bench.reporting.analysis.method_labels import Row, get_method_order
lazy from ssgp_bench.storage.serialization import atomic_write

type LineStyle = Mapping[str, Any]  # keywords of `Axes.plot`; `gid` is the heading of its legend group
type LineStyles = Mapping[Any, LineStyle]  # by method or series

FIGURE_WIDTH = 7.2  # inches: the text width of a two-column paper
TRUTH = "#222222"  # the colour of true trajectories
ANNOTATION_COLOUR = "#555555"

# Petroff's ten colours (arXiv:2107.02270) are distinct under colour-vision deficiencies, and the markers in greyscale.
# A model trained by shooting has a darker shade of the colour of the model whose field it trains.
_MODEL_STYLES = {
    "ssgp_laplace": ("#bd1f01", "o"),
    "ssgp_shooting": ("#14508c", "s"),
    "rff_shooting": ("#1c8f94", "P"),
    "dsymoden_shooting": ("#b36f00", "D"),
    "node_shooting": ("#33363f", "p"),
    "delan": ("#d9479b", "^"),
    "ssgp": ("#3f90da", "s"),
    "rff": ("#92dadd", "P"),
    "sympgpr": ("#832db6", "X"),
    "dsymoden": ("#ffa90e", "D"),
    "symoden": ("#a96b59", "d"),
    "node": ("#717581", "p"),
    "dhnn": ("#b9ac70", "^"),
    "hnn": ("#94a4a2", "v"),
    "sindy": ("#e76300", "h"),
    "oracle": ("#000000", "*"),
}
# For users' models, indexed by a hash of the name so that they are the same in every figure. Paul Tol's muted scheme.
_USER_COLOURS = ("#117733", "#332288", "#44aa99", "#882255", "#cc6677")
_USER_MARKERS = ("<", ">", "H", "8")
_VARIANT_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)))
_VARIANT_FILLS = ("full", "left", "bottom", "right", "top")

# Text metrics in inches at the font size below. Estimating them avoids a layout pass.
CHARACTER_WIDTH = 0.064
LINE_HEIGHT = 0.14
_LEGEND_ROW_HEIGHT = 0.16
_LEGEND_HANDLE_WIDTH = 0.44
_TITLE_CHARACTERS = 115
_MAX_LEGEND_CHARACTERS = 100

RC_PARAMS: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.titlepad": 4,
    "axes.labelpad": 2.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titley": 1.0,  # a fixed position avoids measuring every tick label
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.7,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
}


@contextmanager
def apply_style() -> Iterator[None]:
    """A context manager and decorator in which to create and save figures. A user's matplotlibrc has no effect."""
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(RC_PARAMS)
        yield


def get_colour(model: str) -> str:
    return _get_colour_and_marker(model)[0]


def _get_colour_and_marker(model: str) -> tuple[str, str]:
    index = zlib.crc32(model.encode())
    return _MODEL_STYLES.get(
        model, (_USER_COLOURS[index % len(_USER_COLOURS)], _USER_MARKERS[index % len(_USER_MARKERS)])
    )


def build_line_styles(rows: Iterable[Row], labels: Mapping[Any, str], column: str = "method") -> LineStyles:
    """The style for each value of `column` in some `FitGroup` rows, in the order of legends.

    Variants of one model differ in their dashes and in the marker's fill.
    """
    styles: dict[Hashable, LineStyle] = {}
    variant_counts: Counter[str] = Counter()
    for row in sorted(rows, key=get_method_order):
        if row[column] in styles:
            continue
        variant_index = variant_counts[row["model"]]
        variant_counts[row["model"]] += 1
        colour, marker = _get_colour_and_marker(row["model"])
        marker_index, fill_index = divmod(variant_index, len(_VARIANT_FILLS))
        styles[row[column]] = {
            "label": labels[row[column]],
            "gid": row["training"],
            "color": colour,
            "marker": (marker, *_USER_MARKERS)[marker_index % (1 + len(_USER_MARKERS))],
            "fillstyle": _VARIANT_FILLS[fill_index],
            "markerfacecoloralt": "white",
            "linestyle": _VARIANT_DASHES[(variant_index + row["bound"]) % len(_VARIANT_DASHES)],
        }
    return styles


def create_panels(
    rows: int,
    columns: int,
    title: str,
    *,
    height: float = 1.7,
    gap: tuple[float, float] = (0.55, 0.6),
    left: float = 0.55,
    right: float = 0.12,
    top: float = 0.25,
    legend: Sequence[LineStyle] = (),
) -> tuple[Figure, np.ndarray]:
    """A titled figure with (rows, columns) axes, and under them a legend of the given line styles.

    Lengths are in inches: each panel's `height`, the horizontal and vertical `gap`, and the margins. They are fixed
    because matplotlib's layout engines triple the time to draw a figure.
    """
    title_lines = textwrap.wrap(title, _TITLE_CHARACTERS)
    legend_groups = _group_legend_entries(legend)
    heading_width = CHARACTER_WIDTH * max(map(len, legend_groups), default=0)
    legend_row_counts = [_count_legend_rows(entries, heading_width) for entries in legend_groups.values()]
    legend_height = _LEGEND_ROW_HEIGHT * sum(legend_row_counts) + 0.04 * len(legend_groups)
    top += 0.08 + LINE_HEIGHT * len(title_lines)
    bottom = 0.42 + legend_height
    total_height = top + rows * height + (rows - 1) * gap[1] + bottom
    width = (FIGURE_WIDTH - left - right - (columns - 1) * gap[0]) / columns

    figure = Figure(figsize=(FIGURE_WIDTH, total_height))
    inches = figure.dpi_scale_trans
    figure.text(0.06, total_height - 0.06, "\n".join(title_lines), va="top", size=8, color="#444444", transform=inches)
    grid = {"left": left / FIGURE_WIDTH, "right": 1 - right / FIGURE_WIDTH, "wspace": gap[0] / width}
    grid |= {"top": 1 - top / total_height, "bottom": bottom / total_height, "hspace": gap[1] / height}
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=grid)
    for panel in axes.flat:
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
        panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))

    for (heading, entries), row_count in zip(legend_groups.items(), legend_row_counts, strict=True):
        x = heading_width + 0.1 if heading_width else FIGURE_WIDTH / 2
        figure.text(0.06, legend_height - 0.015, heading, va="top", color=ANNOTATION_COLOUR, transform=inches)
        figure.legend(
            [Line2D([], [], **entry) for entry in entries],
            [textwrap.shorten(entry["label"], _MAX_LEGEND_CHARACTERS, placeholder="…") for entry in entries],
            loc="upper left" if heading_width else "upper center",
            bbox_to_anchor=(x / FIGURE_WIDTH, legend_height / total_height),
            ncols=math.ceil(len(entries) / row_count),
            columnspacing=1.4,
            borderpad=0,
            borderaxespad=0,
        )
        legend_height -= _LEGEND_ROW_HEIGHT * row_count + 0.04
    return figure, axes


def _group_legend_entries(legend: Sequence[LineStyle]) -> dict[str, list[LineStyle]]:
    """The entries by heading. A legend with fewer than two headings is one group without any."""
    has_headings = len({entry["gid"] for entry in legend if "gid" in entry}) > 1
    groups: dict[str, list[LineStyle]] = {}
    for entry in legend:
        groups.setdefault(entry.get("gid", "") if has_headings else "", []).append(entry)
    return groups


def _count_legend_rows(entries: Sequence[LineStyle], heading_width: float) -> int:
    """The fewest rows in which a legend, filled column by column, fits beside its heading."""
    lengths = [len(entry["label"]) for entry in entries]
    for row_count in range(1, len(lengths)):
        columns = np.array_split(lengths, math.ceil(len(lengths) / row_count))
        if sum(_LEGEND_HANDLE_WIDTH + CHARACTER_WIDTH * one.max() for one in columns) < FIGURE_WIDTH - heading_width:
            return row_count
    return len(lengths)


def remove_unused_panels(axes: np.ndarray, used_count: int) -> None:
    for panel in axes.flat[used_count:]:
        panel.remove()


def label_outer_axes(axes: Axes, x_label: str | None, y_label: str | None) -> None:
    """Label a panel of a grid with shared limits. An axis whose label is None gets no ticks, which are slow to draw."""
    for axis, label in (axes.xaxis, x_label), (axes.yaxis, y_label):
        if label is None:
            axis.set_visible(False)
        else:
            axis.set_label_text(label)


def set_log_axis(axes: Axes, values: Any, which: str = "y") -> None:
    """Give the axis `which` a log scale that spans the positive, finite `values`, with at least two labelled ticks."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values) & (values > 0)]
    low, high = np.log10([values.min(), values.max()]).clip(-100, 100) if values.size else (-1, 0)
    margin = max(0.07 * (high - low), (0.9 - (high - low)) / 2)  # 0.9 decades contain two of the ticks 1, 2 and 5
    axes.set(**{f"{which}scale": "log", f"{which}lim": (10 ** (low - margin), 10 ** (high + margin))})
    axis = axes.yaxis if which == "y" else axes.xaxis
    is_narrow = high - low + 2 * margin < 2.1  # it may not contain two powers of ten
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,), numticks=9 if which == "y" else 7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _format_log_tick(value, is_narrow)))
    axis.grid(True)


def _format_log_tick(value: float, is_narrow: bool) -> str:
    mantissa, exponent = f"{value:.0e}".split("e")
    if is_narrow and -4 < int(exponent) < 4:
        return f"{value:g}"
    return ("" if mantissa == "1" else f"{mantissa}·") + "10" + format_superscript(int(exponent))


def wrap_label(label: str, width: int) -> str:
    """Wrap a method's label at `width` characters, breaking at spaces and after commas and equals signs."""
    lines = [""]
    for word in re.split("(?<=[ ,=])", label):
        if lines[-1] and len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return "\n".join(line.strip() for line in lines)


def draw_message(axes: Axes, text: str) -> None:
    """Show `text` in a panel that has no data."""
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="#777777")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("#dddddd")


def save_figure(figure: Figure, path: Path, dpi: int = 200) -> Path:
    """Write `figure` in the format of the suffix of `path`. The same figure gives the same bytes."""
    metadata = None
    with apply_style(), atomic_write(path) as file, warnings.catch_warnings():
        if path.suffix == ".pdf":
            metadata, mpl.rcParams["font.sans-serif"] = {"CreationDate": None}, [_register_pdf_font()]
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # one for each character; the figure shows a box
        figure.savefig(file, format=path.suffix[1:], dpi=dpi, metadata=metadata)
    return path


@cache
def _register_pdf_font() -> str:
    """Register a temporary copy of the default font without its layout tables, and return its family name.

    Subsetting those tables takes 40% of the time to write a PDF, and horizontal text needs only the `kern` table.
    """
    directory = Path(tempfile.mkdtemp(prefix="ssgp-bench-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    with TTFont(Path(mpl.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), recalcTimestamp=False) as font:
        for table in "GDEF", "GPOS", "GSUB", "MATH":
            del font[table]
        font.save(directory / "font.ttf")
    entry = font_manager.FontEntry(fname=str(directory / "font.ttf"), name="DejaVu Sans PDF", size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return entry.name
