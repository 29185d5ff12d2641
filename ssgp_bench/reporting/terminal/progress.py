"""Terminal output during a sweep: a progress display, and counts of its fits by status."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from ssgp_bench.benchmark.store.records import RETRIED
from ssgp_bench.benchmark.store.results import get_cell_id
from ssgp_bench.reporting.terminal.encoding import configure_output_streams
lazy from ssgp_bench.configuration.override_parser import format_literal_override

LOG_INTERVAL_SECONDS = 20  # between progress lines if stderr is not a terminal


def create_console(stderr: bool = False) -> Console:
    """A console without markup, since names and messages come from users. It accepts any output encoding."""
    configure_output_streams()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def format_cell_name(row: Mapping[str, Any]) -> str:
    """A one-line name for the cell of a record's row."""
    seed = f" seed={row['seed']}" if row["seed"] else ""
    if row["protocol"] == "holdout":
        return f"{row['system']}{seed}"
    values = f"r={row['friction']:g} σ={row['noise']:.3g} n={row['trajectories']} {row['freq']:g}Hz"
    return f"{row['system']} {row['protocol']} {values}{seed}"


def format_method_name(row: Mapping[str, Any]) -> str:
    return f"{row['model']} ({row['variant']})" if row["variant"] else row["model"]


def format_fit_name(row: Mapping[str, Any]) -> str:
    return f"{format_method_name(row)} #{row['resampling']} on {format_cell_name(row)}"


def format_output_override(command: str, output_directory: Path) -> str:
    """`command` with the override that makes it use `output_directory`, unless that is the default."""
    if output_directory == Path("outputs").resolve():
        return command
    override = f"output_dir={output_directory}"
    if not set(override).isdisjoint("$,'\\"):  # these have a meaning in Hydra's grammar
        override = format_literal_override("output_dir", str(output_directory))
    return f"{command} {shlex.quote(override)}"


def format_status_counts(statuses: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in Counter(statuses).most_common())


def build_cell_table(fits: Iterable[tuple[Mapping[str, Any], str]], statuses: list[str], models_header: str) -> Table:
    """A row for each cell with its number of fits in each of `statuses`.

    Args:
        fits: Each fit's row and status.
        statuses: The columns of counts.
        models_header: Of the last column, which lists the models with a fit whose status is not `statuses[0]`.
    """
    cells = defaultdict(list)
    for row, status in fits:
        cells[get_cell_id(row)].append((row, status))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("cell", overflow="fold")
    for status in statuses:
        table.add_column(status, justify="right", no_wrap=True)
    table.add_column(models_header, overflow="fold")
    for cell_fits in cells.values():
        counts = Counter(status for _, status in cell_fits)
        models = {row["model"] for row, _ in cell_fits}
        listed_models = dict.fromkeys(row["model"] for row, status in cell_fits if status != statuses[0])
        names = f"all {len(models)}" if len(listed_models) == len(models) > 2 else ", ".join(listed_models)
        table.add_row(format_cell_name(cell_fits[0][0]), *(str(counts[status] or "·") for status in statuses), names)
    return table


class ProgressDisplay:
    """A progress bar on a terminal, and periodic lines in a log. Unsuccessful fits are printed immediately."""

    def __init__(self, total_count: int, completed_count: int) -> None:
        self.console = create_console(stderr=True)
        self.bar = Progress(
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=self.console,
            transient=True,
            expand=True,
            refresh_per_second=2,
            disable=not self.console.is_interactive,
        )
        self.total_count, self.completed_count = total_count, completed_count
        self._task_id = self.bar.add_task("", total=total_count, completed=completed_count)
        self._last_log_time = time.monotonic()

    def show_activity(self, activity: str, remaining_seconds: float | None) -> None:
        if remaining_seconds is not None:
            activity = f"about {timedelta(seconds=round(remaining_seconds))} left · {activity}"
        self.bar.update(self._task_id, description=activity)
        if self.bar.disable and time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            self.print_message(f"{self.completed_count}/{self.total_count} fits · {activity}")

    def record_completion(self, row: Mapping[str, Any], status: str, message: str) -> None:
        self.completed_count += 1
        self.bar.advance(self._task_id)
        if status in (*RETRIED, "diverged"):
            self.print_message(f"{status}: {format_fit_name(row)}: {message}", "red" if status in RETRIED else "yellow")

    def print_message(self, text: str, style: str | None = None) -> None:
        self.console.print(text, style=style, soft_wrap=True)
