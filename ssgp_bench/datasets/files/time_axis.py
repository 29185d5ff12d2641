"""The time column of a recording: its unit, the order of its rows, and the repair of its stamps."""

import re

import numpy as np

from ssgp_bench.datasets.files import clocks
from ssgp_bench.datasets.files.parsing.cell_values import DAY_SECONDS
from ssgp_bench.datasets.files.parsing.layout import format_rows
from ssgp_bench.datasets.files.parsing.titles import (
    normalise_name,
    normalise_unit,
)
from ssgp_bench.datasets.files.roles import ColumnSettings, get_time_unit
from ssgp_bench.datasets.files.table import InputTable
from ssgp_bench.errors import InputError

_SERIAL_RANGE = (32_874, 73_051)  # a spreadsheet's day numbers for 1990 to 2100
_SERIAL_OF_1970 = 25_569
_MAX_SERIAL_STEP = 5e-5  # 4 s as days, but over 20 kHz as seconds since midnight
_UNIX_TIME_RANGE = (1e9, 4e9)  # 2001 to 2096, in seconds
_UNIX_TIME_SCALES = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def read_times(
    table: InputTable, column: int | None, trajectory_indices: np.ndarray, settings: ColumnSettings
) -> tuple[np.ndarray, str, str]:
    """Return the times (n,), their unit or '', and a routine note on that unit. A guess is noted in the table."""
    options = settings.options
    if rate := options.get("sampling_rate"):
        order = np.argsort(trajectory_indices, kind="stable")
        ranks = np.empty(len(table))
        ranks[order] = np.arange(len(table)) - np.searchsorted(trajectory_indices[order], trajectory_indices[order])
        return ranks / rate, "s", f"time is in s, from the row count at {rate:g} rows per second"
    if column is None:
        example = "columns.t=NAME" if table.has_header else "columns.t=1 columns.q=2"
        advice = f"; name the time column by its title or number, as in {example}, or set columns.sampling_rate=HZ"
        raise table.make_missing_column_error("t", advice)
    title, date_order = table.header[column], options.get("date_order")
    times = table.parse_times(column, trajectory_indices=trajectory_indices, date_order=date_order)
    declared_unit = str(options.get("time_unit", ""))
    if table.is_temporal(column):
        first = str(table.columns[column][np.isfinite(times).argmax()])
        if re.fullmatch(r"\d+:\d\d", first):
            if normalise_unit(declared_unit) == "min":
                return times, "min", f"time is in min, reading {first!r} as h:mm"
            table.add_note(f"time is in s, reading {first!r} as mm:ss; for h:mm set columns.time_unit=min")
            return times, "s", ""
        return _add_dates(table, column, times, trajectory_indices, date_order), "s", f"time is in s, from {title!r}"
    unit = declared_unit or table.get_unit(column) or get_time_unit(table, column)
    finite = times[np.isfinite(times)]
    if not unit and len(finite):
        low, high, steps = finite.min(), finite.max(), abs(np.diff(finite))
        is_finely_spaced = steps.any() and np.median(steps[steps > 0]) < _MAX_SERIAL_STEP
        if _SERIAL_RANGE[0] < low and high < _SERIAL_RANGE[1] and (is_finely_spaced or "date" in title.casefold()):
            table.add_note(
                f"time is in s: took {title!r} as a spreadsheet's date serials, which count days; "
                "set columns.time_unit to keep its numbers"
            )
            return (times - _SERIAL_OF_1970) * DAY_SECONDS, "s", ""
        for unix_unit, scale in _UNIX_TIME_SCALES.items():
            if _UNIX_TIME_RANGE[0] * scale < low and high < _UNIX_TIME_RANGE[1] * scale and "stamp" in title.casefold():
                return times, unix_unit, f"time is in {unix_unit}, taking {title!r} as Unix time"
    if unit:
        return times, unit, f"time is in {unit}"
    return times, "", f"time is in the unit of {title!r}, which is not stated (columns.time_unit names it)"


def _add_dates(
    table: InputTable, column: int, times: np.ndarray, trajectory_indices: np.ndarray, date_order: str | None
) -> np.ndarray:
    """Return clock `times` (n,) with the days of a separate date column added, if there is one."""
    for index, title in enumerate(table.header):
        is_date = index != column and normalise_name(title) in ("date", "datum") and table.is_temporal(index)
        if is_date and np.nanmax(times) < _UNIX_TIME_RANGE[0] / 10:
            try:
                dates = table.parse_times(index, trajectory_indices=trajectory_indices, date_order=date_order)
            except InputError:
                if np.nanmax(times) < DAY_SECONDS:
                    raise
                return times  # the clock's own rollover resolves the ambiguous date
            days = dates // DAY_SECONDS
            if np.isfinite(days[np.isfinite(times)]).all() and np.nanmax(days) > np.nanmin(days):
                table.add_note(f"added the days of {title!r} to {table.header[column]!r}")
                return times % DAY_SECONDS + (days - np.nanmin(days)) * DAY_SECONDS
    return times


class TimeAxis:
    """The rows of a table grouped by trajectory, whose times are made strictly increasing in place."""

    def __init__(
        self,
        table: InputTable,
        roles: dict[str, int],
        order: np.ndarray,
        times: np.ndarray,
        row_counts: np.ndarray,
        labels: list[str],
    ) -> None:
        self._table, self._roles = table, roles
        self.order, self.times, self.labels = order, times, labels  # `order` (n,) indexes the table's rows
        self.offsets = np.cumsum([0, *row_counts])

    @property
    def trajectory_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.labels)), np.diff(self.offsets))

    def resolve_backward_steps(self, clock: str | None) -> None:
        """Unwrap, split or sort where the time decreases, as `clock` says. By default only a safe sort is made."""
        indices = self.trajectory_indices
        steps = np.diff(self.times) * (np.diff(indices) == 0)
        if not len(jumps := 1 + np.flatnonzero(steps < 0)):
            return
        rows, notes = format_rows(self._table.rows[self.order[jumps]]), self._table.notes
        blocks = [slice(*self.offsets[index : index + 2]) for index in np.unique(indices[jumps])]
        if clock == "wrap":
            for block in blocks:
                self.times[block] = clocks.unwrap_counter(self.times[block])
            notes.append(f"unwrapped the clock at {rows}")
        elif clock == "restart":
            self.offsets = np.union1d(self.offsets, jumps)
            parents = indices[self.offsets[:-1]]
            takes = 1 + np.arange(len(parents)) - np.searchsorted(parents, parents)
            prefixes = [f"{self.labels[parent]}/" if "trajectory" in self._roles else "" for parent in parents]
            self.labels = [f"{prefix}{take}" for prefix, take in zip(prefixes, takes, strict=True)]
            notes.append(f"started a new trajectory at {rows}")
        else:
            for block in () if clock == "unordered" or clocks.is_shuffled(steps) else blocks:
                if not clocks.is_sortable(self.times[block]):
                    self._raise_backward_step(block.start + 1 + int(np.diff(self.times[block]).argmin()))
            # Reversing first keeps repeated stamps in the order of time if the newest row is at the top.
            direction = -1 if not (steps > 0).any() else 1
            permutation = np.lexsort((direction * np.arange(len(indices)), self.times, indices))
            self.order, self.times = self.order[permutation], self.times[permutation]
            notes.append(f"sorted the rows by time, which decreases at {rows}")

    def repair_stamps(self, measurements: np.ndarray, unit: str) -> None:
        """Re-time the trajectories whose stamps are rounded, jittered or in bursts, and refuse other repeated times."""
        steps, spread_count = [], 0
        for index in clocks.find_uneven_trajectories(self.times, self.offsets):
            block = slice(*self.offsets[index : index + 2])
            times, values = self.times[block], measurements[self.order[block]]
            if (regular := clocks.recover_regular_clock(times, values)) is not None:
                times[:] = regular
                steps.append(np.median(np.diff(regular)))
            elif (spread := clocks.spread_repeated_stamps(times, values)) is not None:
                spread_count += int((spread != times).sum())
                times[:] = spread
            if len(repeats := np.flatnonzero(np.diff(times) <= 0)):
                self._raise_repeated_time(block.start + 1 + int(repeats[0]), len(repeats))
        if steps:
            self._table.add_note(
                f"the time stamps are rounded, jittered or in bursts; re-timed {len(steps)} of {len(self.labels)} "
                f"trajectories to the regular step that they show, {np.median(steps):.6g} {unit}".rstrip()
            )
        if spread_count:
            self._table.add_note(f"spread {spread_count:,} repeated time stamps evenly over the clock's resolution")

    def _get_cell(self, position: int) -> str:
        return str(self._table.columns[self._roles["t"]][self.order[position]])

    def _raise_backward_step(self, position: int) -> None:
        raise self._table.make_cell_error(
            self.order[position],
            self._roles["t"],
            f"the time jumps back from {self._get_cell(position - 1)} to {self._get_cell(position)}; set "
            "columns.clock=restart if a new trajectory starts here (or name the labels with columns.trajectory=NAME), "
            "columns.clock=wrap if a counter overflowed, or columns.clock=unordered to sort the rows",
        )

    def _raise_repeated_time(self, position: int, repeat_count: int) -> None:
        other_row = self._table.rows[self.order[position - 1]]
        problem = f"duplicate time {self._get_cell(position)}, which row {other_row} also has"
        if repeat_count > 1:
            problem += (
                f" ({repeat_count:,} times repeat, and show no regular clock); if they are rounded, "
                "give the rate with columns.sampling_rate=HZ"
            )
        if "trajectory" not in self._roles:
            problem += "; if these are separate trajectories, name their column with columns.trajectory=NAME"
        raise self._table.make_cell_error(self.order[position], self._roles["t"], problem)
