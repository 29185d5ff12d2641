"""Conversion of text cells to numbers and times. A column of text is an array of NumPy's `StringDType`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

import numpy as np

from ssgp_bench.datasets.files.parsing.titles import is_unit

TEXT = np.dtypes.StringDType()
DAY_SECONDS = 86_400
MISSING_CELLS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat"})

_SAMPLE_SIZE = 500  # cells per column that decide its type and the decimal mark
_GROUPING_SPACES = " \u00a0\u202f'’"  # these group digits under either decimal mark
NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_GROUPING_SPACES}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+−]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_TO_PYTHON_SYNTAX = {mark: str.maketrans(f"{mark}−", ".-", group + _GROUPING_SPACES) for mark, group in (".,", ",.")}
_PYTHON_FLOAT = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?")
_UNIT_SUFFIX = re.compile(r"\d(\s?(?:[^\W\d]|°)[\w/°^]{0,10})$")

_DATE = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
    r"|(?:[a-z]{3,9},? )?(?:\d\d?\.?[- ][a-z]{3,9}\.?|[a-z]{3,9}\.? \d\d?),?[- ]\d{2,4}"
)
# A colon may precede milliseconds, but not the two-digit frame number of a video time code.
TIME_PATTERN = re.compile(
    rf"(?=.)(?:(?P<date>{_DATE})(?:$|[T_]|,? +)|(?P<days>\d{{1,5}}) days?,? )?"
    r"(?:(\d{1,6}):(\d\d?)(?::(\d\d?))?(?:(?:[.,]|:(?=\d{3}\b))(\d+))?"
    r"\s?([ap]m)? ?(?:z|utc|gmt)?(?:([-+]\d\d):?(\d\d)?)?)?",
    re.IGNORECASE,
)
_DATE_FORMATS = {
    "ymd": ["%Y %m %d"],
    "dmy": ["%d %m %Y", "%d %m %y"],
    "mdy": ["%m %d %Y", "%m %d %y"],
    "named": [
        f"{weekday}{day_and_month} {year}"
        for weekday in ("", "%a ", "%A ")
        for day_and_month in ("%d %b", "%d %B", "%b %d", "%B %d")
        for year in ("%Y", "%y")
    ],
}


class CellValueError(ValueError):
    """An invalid cell at `index` of a column. The table adds the file, row and column to the message."""

    def __init__(self, index: int | np.integer, problem: str) -> None:
        super().__init__(problem)
        self.index = int(index)


def quote_cell(cell: str) -> str:
    """Return `cell` in quotes, truncated for a message."""
    return repr(cell if len(cell) <= 40 else cell[:40] + "…")


def find_unit_suffix(cell: str) -> str:
    """Return the unit that follows the number in a cell such as `1.5 rad`, with its leading space, or ''."""
    match = _UNIT_SUFFIX.search(cell[-16:])
    return match[1] if match and is_unit(match[1]) else ""


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark, with or without a unit."""
    text = cell.removesuffix(find_unit_suffix(cell))
    return not text.endswith(",") and any(pattern.fullmatch(text) for pattern in NUMBER_PATTERNS.values())


def is_value(cell: str) -> bool:
    """Whether `cell` is a number, a date or a clock time."""
    return is_number(cell) or bool(TIME_PATTERN.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.casefold() in MISSING_CELLS


def find_digit_cells(cells: np.ndarray) -> np.ndarray:
    """Return a mask of the cells that start with a digit, after any sign: a vectorised estimate of `is_value`."""
    return np.strings.isdigit(np.strings.slice(np.strings.lstrip(cells, "+-−.,"), 1))


def sample_cells(cells: np.ndarray) -> list[str]:
    """Return up to `_SAMPLE_SIZE` evenly spaced cells that are not missing."""
    filled = np.flatnonzero(cells != "")
    return [cell for cell in cells[filled[:: 1 + len(filled) // _SAMPLE_SIZE]].tolist() if not is_missing(cell)]


def format_typed_cell(cell: object) -> str:
    """Return a cell of a worksheet or DataFrame as text, in which a float is valid under the decimal point only."""
    text = str(cell).strip()
    return text + "0" if isinstance(cell, float) and text[-4:-3] == "." and text[-3:].isdigit() else text


def parse_number_cells(cells: np.ndarray, decimal_mark: str, is_typed: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the values (n,), with NaN for missing and invalid cells, and the mask (n,) of the invalid ones.

    If `is_typed`, the cells come from `format_typed_cell`, so floats occur among text with either `decimal_mark`.
    """
    values, invalid_mask = np.full(len(cells), np.nan), np.zeros(len(cells), bool)
    pending_mask = cells != ""
    if decimal_mark == "." or not (np.strings.find(cells, ".") >= 0).any():
        plain = cells if decimal_mark == "." else np.strings.replace(cells, ",", ".")
        with suppress(ValueError), np.errstate(over="ignore"):  # the loop below handles grouped digits and units
            try:
                values[pending_mask] = plain[pending_mask].astype(float)
            except ValueError:  # usually a marker of a missing value
                digit_mask = find_digit_cells(cells)
                values[digit_mask] = plain[digit_mask].astype(float)
        pending_mask &= ~np.isfinite(values)
    pending = cells[pending_mask].tolist()
    suffix = find_unit_suffix(next((cell for cell in pending if not is_missing(cell)), ""))
    for index, cell in zip(np.flatnonzero(pending_mask).tolist(), pending, strict=True):
        text = cell.removesuffix(suffix)
        if NUMBER_PATTERNS[decimal_mark].fullmatch(text):
            values[index] = float(text.translate(_TO_PYTHON_SYNTAX[decimal_mark]))
        elif is_typed and _PYTHON_FLOAT.fullmatch(text):
            values[index] = float(text)
        else:
            values[index], invalid_mask[index] = np.nan, not is_missing(cell)
    return values, invalid_mask


def infer_decimal_mark(columns: Sequence[np.ndarray], is_typed: bool = False) -> str | None:
    """Return the decimal mark of a table's numeric `columns`, or None if nothing tells the two marks apart."""

    def count_point_votes(cells: np.ndarray) -> int:
        texts = (cell.removesuffix(find_unit_suffix(cell)) for cell in sample_cells(cells))
        return sum(
            bool(NUMBER_PATTERNS["."].fullmatch(text)) - bool(NUMBER_PATTERNS[","].fullmatch(text))
            for text in texts
            if not (is_typed and _PYTHON_FLOAT.fullmatch(text))
        )

    if not (point_votes := sum(map(count_point_votes, columns))):
        marked_masks = [(np.strings.find(cells, ".") >= 0) | (np.strings.find(cells, ",") >= 0) for cells in columns]
        point_votes = sum(count_point_votes(cells[mask]) for cells, mask in zip(columns, marked_masks, strict=True))
        # Cells such as 950 and 1.000 are valid under both marks, but adjacent ones are close under only one.
        for cells, mask in () if point_votes else zip(columns, marked_masks, strict=True):
            pairs = cells[np.flatnonzero(np.diff(mask))[:_SAMPLE_SIZE, None] + np.arange(2)].ravel()
            point, comma = (abs(np.diff(parse_number_cells(pairs, mark)[0]))[::2] for mark in ".,")
            point_votes += int((point < comma).sum() - (point > comma).sum())
    return None if not point_votes else "." if point_votes > 0 else ","


def parse_time_cells(
    cells: np.ndarray, trajectory_indices: np.ndarray, date_order: str | None = None
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Convert dates to Unix times, and h:mm:ss or mm:ss to seconds.

    Args:
        cells: (n,), with at least one cell that is not missing.
        trajectory_indices: (n,). A date is ambiguous only if its readings give different steps within a trajectory.
        date_order: `dmy`, `mdy` or `ymd`; by default it is inferred.

    Returns:
        The times (n,), NaN where missing, and the periods in seconds at which such a clock can roll over.
    """
    nanoseconds, date_indices = np.full(len(cells), np.nan), np.zeros(len(cells), int)
    dates: dict[str, int] = {}
    texts = cells.tolist()
    first = next(cell for cell in texts if not is_missing(cell))
    has_dates = bool((match := TIME_PATTERN.fullmatch(first)) and match["date"])
    has_hours = False
    for index, cell in enumerate(texts):
        if not (match := TIME_PATTERN.fullmatch(cell)) or bool(match["date"]) != has_dates:
            if is_missing(cell):
                continue
            raise CellValueError(index, f"{quote_cell(cell)} is not a time like {quote_cell(first)}")
        day, days, hours, minutes, seconds, fraction, meridiem, zone_hours, zone_minutes = match.groups("")
        if not (seconds or day or days or meridiem):
            hours, minutes, seconds = "", hours, minutes
        has_hours = has_hours or bool(hours)
        hour = int(hours or 0) % 12 + 12 * (meridiem.lower() == "pm") if meridiem else int(hours or 0)
        minute = (int(days or 0) * 24 + hour) * 60 + int(minutes or 0)
        if zone_hours:
            minute -= 60 * int(zone_hours) + int(zone_hours[0] + (zone_minutes or "0"))
        if int(seconds or 0) > 60 or (hours and int(minutes) > 59):
            raise CellValueError(index, f"{quote_cell(cell)} has minutes or seconds above 59")
        nanoseconds[index] = (60 * minute + int(seconds or 0)) * 10**9 + int(fraction[:9].ljust(9, "0"))
        if day:
            date_indices[index] = dates.setdefault(day, len(dates))
    if not has_dates:
        return nanoseconds / 1e9, (DAY_SECONDS, DAY_SECONDS // 2) if has_hours else (3600,)
    # A float64 Unix time resolves microseconds only.
    readings = [
        (day_numbers[date_indices] * DAY_SECONDS * 1e6 + nanoseconds // 1000) / 1e6
        for day_numbers in _parse_dates(list(dates), date_indices, date_order)
    ]
    return _select_date_reading(readings, texts, date_indices, trajectory_indices), ()


def _parse_dates(dates: list[str], date_indices: np.ndarray, date_order: str | None) -> list[np.ndarray]:
    """Return the days since 1970 of the distinct `dates`, under each format that fits them all."""
    formats = _DATE_FORMATS | ({"ymd": ["%Y %m %d", "%y %m %d"]} if date_order else {})
    orders = [date_order] if date_order else ["ymd", "dmy"] if "." in dates[0] else ["ymd", "dmy", "mdy"]
    readings, longest_prefix = [], 0
    for date_format in (date_format for order in [*orders, "named"] for date_format in formats[order]):
        ordinals = []
        with suppress(ValueError):
            for text in dates:
                ordinals.append(datetime.strptime(re.sub(r"\W+", " ", text), date_format).toordinal())
            readings.append(np.array(ordinals) - date(1970, 1, 1).toordinal())
        longest_prefix = max(longest_prefix, len(ordinals))
    if not readings:
        problem = f"{dates[longest_prefix]!r} is not a valid date in the order {' or '.join(orders)}"
        raise CellValueError(np.argmax(date_indices == longest_prefix), problem)
    return readings


def _select_date_reading(
    readings: list[np.ndarray], cells: list[str], date_indices: np.ndarray, trajectory_indices: np.ndarray
) -> np.ndarray:
    """Return the first of `readings` if their steps agree, or else the only one that is continuous at midnight."""
    rows = np.flatnonzero(np.isfinite(readings[0]))
    rows = rows[np.argsort(trajectory_indices[rows], kind="stable")]
    same_trajectory = np.diff(trajectory_indices[rows]) == 0
    date_change_mask = same_trajectory & (np.diff(date_indices[rows]) != 0)
    steps = np.diff(np.array(readings)[:, rows])
    conflict_mask = date_change_mask & (np.ptp(steps, axis=0) > 1)
    if not conflict_mask.any():
        return readings[0]
    max_step = 2 * abs(steps[0, same_trajectory & ~date_change_mask]).max(initial=0)
    (continuous,) = np.nonzero((abs(steps[:, date_change_mask]) <= max_step).all(axis=1))
    if len(continuous) == 1:
        return readings[continuous[0]]
    index = rows[1 + conflict_mask.argmax()]
    raise CellValueError(
        index,
        f"{quote_cell(cells[index])} may have the day or the month first, and the intervals differ; "
        "write dates as 2026-03-04, or for a recording set columns.date_order=dmy or mdy",
    )
