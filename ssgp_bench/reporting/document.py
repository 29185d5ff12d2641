"""The parts of a report. All text is plain; each output format escapes it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy from matplotlib.figure import Figure

# `dataclass` evaluates annotations, but not aliases, so these keep the imports above lazy.
type DrawFunction = Callable[[], Figure]  # picklable
type DataFrame = pd.DataFrame


@dataclass
class Plot:
    """A figure with its title and caption."""

    name: str  # the words of its file name; the first is its kind
    title: str
    caption: str
    figure: DrawFunction | Path  # or a PNG file, with an optional PDF beside it
    folded: bool = False  # the page shows only its title until it is opened
    _: KW_ONLY
    identity: Any = None  # JSON that identifies its data beyond `name`; its hash ends the file name


@dataclass
class Table:
    """A table with its title and caption. `name`, `folded` and `identity` are as in `Plot`."""

    name: str
    title: str
    caption: str
    text: DataFrame  # for the page, Markdown and LaTeX
    data: DataFrame  # unrounded numbers, for the CSV
    folded: bool = False
    text_columns: int = 1  # the number of leading columns that are aligned left
    _: KW_ONLY
    identity: Any = None
    bold_cells: Collection[tuple[int, str]] = ()  # row index and header
    row_groups: Sequence[str] = ()  # each row's group; a heading precedes each run of equal values

    def get_group_heading(self, row_index: int) -> str:
        """The heading that precedes a row, or "" if there is none."""
        if not self.row_groups or (row_index and self.row_groups[row_index] == self.row_groups[row_index - 1]):
            return ""
        return self.row_groups[row_index]


@dataclass
class Section:
    """A section of the page. It is omitted if it has neither text nor items."""

    name: str  # its anchor on the page
    title: str
    text: str
    items: list[Plot | Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # a list under the text
    definitions: dict[str, str] = field(default_factory=dict)  # terms that are defined under the notes
