"""Location of the header and the data rows among the titles, comments and summaries of a text file or worksheet."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain, islice, pairwise
from statistics import mode

import numpy as np

from ssgp_bench.datasets.files.parsing.cell_values import (
    TEXT,
    find_digit_cells,
    infer_decimal_mark,
    is_missing,
    is_value,
    parse_number_cells,
)
from ssgp_bench.datasets.files.parsing.delimited_text import WHITESPACE
from ssgp_bench.datasets.files.parsing.titles import is_unit
from ssgp_bench.errors import InputError

type TitlePredicate = Callable[[str], bool]

HEADER_SEARCH_ROWS = 400

_BATCH_ROWS = 20_000  # bounds the number of Python strings in memory
_MAX_LISTED_ROWS = 8
_MAX_SUMMARY_ROWS = 12
_MIN_SUMMARISED_ROWS = 5  # with fewer, an observation can equal a statistic of the others by design
_SUMMARY_STEP_FACTOR = 5  # the sum of a sorted column is at least this many steps beyond its last value
_SUMMARY_TOLERANCE = 0.01  # in standard deviations of the column: the most that rounding may shift a statistic
_SUMMARY_LABEL = re.compile(
    r"(?:\w+ ){0,2}(?:mean|average|avg|median|(?:sub)?totals?|sum|count|min(?:imum)?|max(?:imum)?|range|std|sd"
    r"|st\.? ?dev|std\.? ?dev|standard deviation|variance|rms|summary|mittelwert|summe|gesamt|moyenne)[.:]?",
    re.IGNORECASE,
)
_HORIZONTAL_RULE = re.compile(r"[-=_*+:|~`\s]*")
_ROUNDED_STATISTICS = (np.mean, np.median, np.sum, np.std, lambda values: np.std(values, ddof=1))


@dataclass
class RawTable:
    """The columns of a source, before any is interpreted."""

    header: list[str]  # as spelled; `column 1`, ... if the source has none
    columns: list[np.ndarray]  # (n,) each: text, numbers, datetime64 or timedelta64
    rows: np.ndarray  # (n,): the number by which messages identify each row
    notes: list[str] = field(default_factory=list)
    units: dict[int, str] = field(default_factory=dict)  # by column index, from a row of units
    delimiter: str = ""
    has_header: bool = True


def format_rows(rows: Sequence[int] | np.ndarray) -> str:
    """Return `row 3`, `rows 3, 9`, or the first few rows and the count of the others."""
    listed = ", ".join(map(str, rows[:_MAX_LISTED_ROWS]))
    remainder = f" and {len(rows) - _MAX_LISTED_ROWS:,} more" if len(rows) > _MAX_LISTED_ROWS else ""
    return f"row {listed}" if len(rows) == 1 else f"rows {listed}{remainder}"


def extract_table(
    rows: Iterable[Sequence[str]], name: str, delimiter: str, is_expected: TitlePredicate, is_label: TitlePredicate
) -> RawTable:
    """Return the header and data rows of a grid of text cells.

    Args:
        rows: Every row of the source, including empty ones.
        name: The source's name in messages.
        delimiter: The delimiter of a text file, or '' for a worksheet.
        is_expected: Whether a title names a column that the caller reads. Such titles identify the header.
        is_label: Whether a title names a column of labels, whose cells may start with `#`.
    """
    rows = iter(rows)
    head = [[cell.strip() for cell in row] for row in islice(rows, HEADER_SEARCH_ROWS)]
    header, start = _find_header(head, delimiter, is_expected)
    table = RawTable(header, [], np.empty(0, int), delimiter=delimiter, has_header=bool(header))
    if skipped := [number for number, row in enumerate(head[:start], 1) if _is_data_row(row) and row != header]:
        table.notes.append(f"left out {format_rows(skipped)}, above the header")
    if not header:
        table.header = [f"column {index + 1}" for index in range(max(map(_count_cells, head[start:]), default=0))]
    while start < len(head) and not any(map(is_value, row := head[start])):
        start += 1
        if _is_unit_row(row):
            table.units = {index: cell.strip("()[]") for index, cell in enumerate(row) if not is_missing(cell)}
        elif not _is_decoration(row):
            table.notes.append(f"left out row {start}, which has no numbers")
    if not table.header:
        return table

    width = len(table.header)
    grid, cell_counts = _build_grid(chain(head[start:], rows), width)
    numbers, digit_mask = start + 1 + np.arange(len(grid)), find_digit_cells(grid)
    keep_mask = (grid != "").any(axis=1) | (cell_counts > width)
    comment_mask = _find_comments(grid, digit_mask, is_label(table.header[0]))
    if (commented_data_mask := comment_mask & digit_mask[:, 1:].any(axis=1)).any():
        table.notes.append(f"left out {format_rows(numbers[commented_data_mask])}, commented out with #")
    keep_mask &= ~comment_mask
    for index in np.flatnonzero(keep_mask & (~digit_mask.any(axis=1) | (grid[:, -1] == table.header[-1]))):
        row = grid[index].tolist()
        keep_mask[index] = not (row == table.header or _is_decoration(row) or _is_unit_row(row))
    if (summary_mask := _find_summaries(grid, digit_mask, keep_mask, numbers)).any():
        table.notes.append(f"left out {format_rows(numbers[summary_mask])} as a summary or footer")
    keep_mask &= ~summary_mask
    for index in np.flatnonzero(keep_mask & (cell_counts != width if delimiter == WHITESPACE else cell_counts > width)):
        raise InputError(f"{name}, row {numbers[index]}: {cell_counts[index]} cells under a header of {width}")
    table.columns, table.rows = [column[keep_mask] for column in grid.T], numbers[keep_mask]
    return table


def _count_cells(row: Sequence[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return next((index for index in range(len(row), 0, -1) if row[index - 1].strip()), 0)


def _count_text_cells(row: Sequence[str]) -> int:
    return sum(not is_missing(cell) and not is_value(cell) for cell in row)


def _is_data_row(row: Sequence[str]) -> bool:
    value_count = sum(map(is_value, row))
    return value_count > (_count_text_cells(row) > 0) and not row[0].startswith("#")


def _is_decoration(row: Sequence[str]) -> bool:
    """Whether `row` is empty, a horizontal rule or a comment."""
    return bool(_HORIZONTAL_RULE.fullmatch("".join(row))) or row[0].startswith("#")


def _is_unit_row(row: Sequence[str]) -> bool:
    cells = [cell for cell in row if not is_missing(cell)]
    return 2 * sum(is_unit(cell) or cell[0] + cell[-1] in ("()", "[]") for cell in cells) >= len(cells) > 0


def _find_header(rows: list[list[str]], delimiter: str, is_expected: TitlePredicate) -> tuple[list[str], int]:
    """Return the titles, or [] if there is no header, and the index of the first row below them."""
    filled = [index for index, row in enumerate(rows) if any(row)]
    if filled and "0" in rows[filled[0]] and is_expected("0"):  # pandas' default titles; column numbers start at 1
        return rows[filled[0]], filled[0] + 1
    is_data = {index: _is_data_row(rows[index]) for index in filled}
    data_indices = [index for index in filled if is_data[index]]
    consecutive = (index for index, following in pairwise(filled) if is_data[index] and is_data[following])
    data_start = next(consecutive, data_indices[0] if data_indices else len(rows))
    width = mode([_count_cells(rows[index]) for index in data_indices] or [1])
    best: tuple[list[str], int] = ([], data_indices[0] if data_indices else len(rows))
    best_score = None
    for index in filled:
        if not (text_count := _count_text_cells(rows[index])):
            continue
        titles = _join_titles(rows[index], delimiter)
        name_count = sum(is_expected(title) for title in titles if not is_value(title))
        fits = len(titles) == width if delimiter == WHITESPACE else _count_cells(titles) >= width
        is_above_data = index < data_start
        is_plausible = fits and is_above_data and 2 * text_count > sum(map(bool, rows[index]))
        if name_count < 2 and (not is_plausible or (best_score and _is_unit_row(titles))):
            continue
        if titles == best[0] or _HORIZONTAL_RULE.fullmatch("".join(titles)):
            continue
        score = (fits and name_count > 0, name_count, is_above_data, index if is_above_data else -index)
        if best_score is None or score > best_score:
            best, best_score = (titles, index + 1), score
    return best


def _join_titles(row: list[str], delimiter: str) -> list[str]:
    """Return `row` without NumPy's leading `#`, and with each unit that a space separates attached to its name."""
    if delimiter != WHITESPACE:
        return [row[0].removeprefix("#").strip() or row[0], *row[1:]]
    titles: list[str] = []
    for cell in filter(None, [row[0].lstrip("#%"), *row[1:]]):
        if titles and cell[0] in "([" and titles[-1][-1] not in ")]":
            titles[-1] += f" {cell}"
        else:
            titles.append(cell)
    return titles


def _build_grid(rows: Iterable[Sequence[str]], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stripped cells (n, width), padded or truncated, and the cell count (n,) of each row before that."""
    blocks: list[np.ndarray] = [np.empty((0, width), TEXT)]
    cell_counts = []
    for batch in batched(rows, _BATCH_ROWS, strict=False):
        cells: list[str] = []
        for row in batch:
            if len(row) == width:
                cells += row
                cell_counts.append(width)
            else:
                cells += [*row[:width], *[""] * (width - len(row))]
                cell_counts.append(_count_cells(row))
        blocks.append(np.array(list(map(str.strip, cells)), TEXT).reshape(-1, width))
    return np.concatenate(blocks), np.array(cell_counts, int)


def _find_comments(grid: np.ndarray, digit_mask: np.ndarray, starts_with_labels: bool) -> np.ndarray:
    """Return the mask (n,) of the rows that start with `#`, except those in which it begins a label or a note."""
    first = grid[:, 0]
    comment_mask = np.strings.startswith(first, "#") & (first != "#N/A")
    other_mask = ~comment_mask & (first != "")
    if not comment_mask.any() or (not starts_with_labels and 2 * digit_mask[other_mask, 0].sum() > other_mask.sum()):
        return comment_mask
    # `# 1` among rows labelled `1` is a row that was commented out.
    labels = set(first[other_mask].tolist())
    for index in np.flatnonzero(comment_mask & (digit_mask[:, 1:].sum(axis=1) >= 2)):
        comment_mask[index] = first[index].lstrip("# ") in labels
    return comment_mask


def _find_summaries(grid: np.ndarray, digit_mask: np.ndarray, keep_mask: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return the mask (n,) of the rows that hold statistics of the others, and of the footer below the data."""
    summary_mask, kept = np.zeros(len(grid), bool), np.flatnonzero(keep_mask)
    for cells, is_digit in zip(grid.T, digit_mask.T, strict=True):
        if 2 * is_digit.sum() > len(kept):  # a label in a numeric column marks a summary in any row
            for index in np.flatnonzero(keep_mask & ~is_digit & (cells != "")):
                summary_mask[index] |= bool(_SUMMARY_LABEL.fullmatch(cells[index]))
    tail = kept[1:][-_MAX_SUMMARY_ROWS:]
    for index in tail[::-1]:
        row = grid[index].tolist()
        labelled_columns = [column for column, cell in enumerate(row) if _SUMMARY_LABEL.fullmatch(cell)]
        is_labelled = any((grid[:, column] == row[column]).sum() == 1 for column in labelled_columns)
        is_footer = not any(map(is_value, row)) or (not is_value(row[0]) and row[0].endswith(":"))
        if not (summary_mask[index] or is_labelled or is_footer):
            break
        summary_mask[index] = True
    kept = np.flatnonzero(keep_mask & ~summary_mask)
    summary_mask[kept[len(kept) - _count_unlabelled_summaries(grid, digit_mask, kept, numbers[kept]) :]] = True
    return summary_mask


def _count_unlabelled_summaries(grid: np.ndarray, digit_mask: np.ndarray, kept: np.ndarray, numbers: np.ndarray) -> int:
    """Return the number of last rows in each of which every number is a statistic of the rows above."""
    if len(kept) <= _MIN_SUMMARISED_ROWS:
        return 0
    numeric_columns = np.flatnonzero(2 * digit_mask.sum(axis=0) > len(kept))
    tail = grid[kept[-2 * _MAX_SUMMARY_ROWS :]][:, numeric_columns].T
    mark = infer_decimal_mark(list(tail)) or "."
    # A summary follows an empty row, or is the first to break the progression of a sorted column.
    boundary_mask = np.diff(numbers[-2 * _MAX_SUMMARY_ROWS :]) > 1
    for cells in tail:
        steps = np.diff(parse_number_cells(cells, mark)[0])
        break_mask = ~(steps > 0) | (steps > _SUMMARY_STEP_FACTOR * steps[0])
        boundary_mask[break_mask.argmax()] |= break_mask.argmax() >= _MIN_SUMMARISED_ROWS - 1
    counts = [count for count in len(boundary_mask) - np.flatnonzero(boundary_mask) if count <= _MAX_SUMMARY_ROWS]
    columns = [parse_number_cells(grid[kept, column], mark)[0] for column in numeric_columns] if counts else []
    for count in counts:
        if len(kept) - count < _MIN_SUMMARISED_ROWS:
            continue
        match_mask, value_counts = np.ones(count, bool), np.zeros(count, int)
        for values, cells in zip(columns, tail, strict=True):
            body, last = values[:-count][np.isfinite(values[:-count])], values[-count:, None]
            if len(body) and body.std():
                decimals = np.array([[len(cell.partition(mark)[2])] for cell in cells[-count:].tolist()])
                tolerance = np.minimum(10.0**-decimals, _SUMMARY_TOLERANCE * body.std()) + 1e-9 * abs(last)
                is_close = abs(last - [statistic(body) for statistic in _ROUNDED_STATISTICS]) <= tolerance
                is_exact = np.isin(last, [body.min(), body.max(), len(body)]) | np.isnan(last)
                match_mask &= (is_close | is_exact).any(axis=1)
                value_counts += np.isfinite(last[:, 0])
        if (match_mask & (value_counts >= 2)).all():
            return int(count)
    return 0
