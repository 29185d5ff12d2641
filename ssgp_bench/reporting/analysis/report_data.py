"""The records of one report, and the options that determine how it shows them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssgp_bench.benchmark.store.records import Record, get_record_path
from ssgp_bench.errors import InputError
from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.analysis.method_labels import Row
from ssgp_bench.reporting.analysis.paper_results import get_distance_from_default_cell
from ssgp_bench.reporting.analysis.sweeps import KeySweep, find_sweeps
from ssgp_bench.reporting.analysis.varying_keys import find_varying_keys
from ssgp_bench.reporting.summary import build_fit_table
lazy from ssgp_bench.benchmark.store.published_curves import read_curves

type Curves = dict[str, dict[str, np.ndarray]]  # by record key


class ReportData:
    """A user's records, the published ones, or both.

    Args:
        records: The fits to report.
        output_directory: Holds the curves of the user's records.
        published_directory: Holds the curves of the published records.
        reference: The model that the others are compared with.
        sweep_key: The horizontal axis of the error figures; by default it follows the keys that vary.
        is_selection: Whether the user selected `records` from a larger set.
        draws_all_systems: Whether every system gets figures; see `has_figures`.

    Raises:
        InputError: If `reference` is not a ranked model, or `sweep_key` does not vary.
    """

    def __init__(
        self,
        records: Sequence[Record],
        output_directory: Path,
        published_directory: Path = Path(),
        *,
        reference: str | None = None,
        sweep_key: str | None = None,
        is_selection: bool = False,
        draws_all_systems: bool = False,
    ) -> None:
        self.records = {record.row["key"]: record for record in records}
        self.reference, self.is_selection, self._draws_all_systems = reference, is_selection, draws_all_systems
        self._output_directory, self._published_directory = output_directory, published_directory
        self._curves: Curves = {}
        self.all_results = FitGroup.from_fits(build_fit_table(records))  # includes the rows of skipped models
        self.results = self.all_results.select_rows(lambda row: row["fits"])
        self.is_mixed = self.results.has_own_fits and self.results.has_published_fits
        self.suites = self.results.split_suites()
        self.traits: dict[str, dict[str, Any]] = {
            record.row["model"]: record.details["traits"] for record in records[::-1] if record.details.get("traits")
        }

        ranked_models = self.results.select_rows(lambda row: not row["bound"]).get_values("model")
        if reference is not None and reference not in ranked_models:
            raise InputError(
                f"reference={reference} is not a ranked model in these results; choose from {', '.join(ranked_models)}"
            )
        if sweep_key and sweep_key.startswith("model."):  # model.hnn.width, as typed in the sweep
            sweep_key = f"model.{sweep_key.rpartition('.')[2]}"
        self.sweeps: list[KeySweep] = [
            sweep for suite in self.suites for sweep in find_sweeps(suite, self.records, sweep_key)
        ]
        if sweep_key and not self.sweeps:
            keys = [key for key in find_varying_keys(records) if key not in ("protocol", "system", sweep_key)]
            raise InputError(
                f"against={sweep_key} does not vary for any method; the keys that vary are: {', '.join(keys) or 'none'}"
            )

    def format_label(self, row: Row) -> str:
        """A row's label, with an asterisk if it has published fits and the report also has the user's."""
        return row["label"] + ("*" if self.is_mixed and row["published"] else "")

    def build_labels(self, rows: Iterable[Row], column: str = "method") -> dict[Any, str]:
        """The label for each value of `column`, with an asterisk if any of its rows has one."""
        labels: dict[Any, str] = {}
        for row in rows:
            labels[row[column]] = max(labels.get(row[column], ""), self.format_label(row), key=len)
        return labels

    def get_details(self, row: Row) -> dict[str, Any]:
        """The stored details of a row's first fit."""
        return self.records[row["fit_rows"][0]["key"]].details

    def get_finish_time(self, row: Row) -> float:
        """When a row's last fit finished; 0 for published fits."""
        return max(self.records[fit["key"]].details.get("finished", 0) for fit in row["fit_rows"])

    def find_reference(self, group: FitGroup, model: str | None = None) -> Row | None:
        """A row of `model`, by default the reference: its default variant if `group` has it, in the latest version."""
        rows = [row for row in group.rows if row["model"] == (model or self.reference) and not row["bound"]]
        return min(rows, key=lambda row: (len(row["variant"].split()), -self.get_finish_time(row)), default=None)

    def has_figures(self, group: FitGroup) -> bool:
        """Whether to draw `group`. Figures take most of the time, so further published suites get them on request."""
        return self._draws_all_systems or group.has_own_fits or group.first_row["cell"] in self.suites[0].cells

    def find_featured_cells(self, system: FitGroup) -> list[FitGroup]:
        """The cell nearest to the paper's default; preceded, if all its fits are published, by the user's nearest."""
        cells = sorted(
            system.split_cells(), key=lambda cell: (get_distance_from_default_cell(cell.first_row), -len(cell.rows))
        )
        own_cell = next((cell for cell in cells if cell.has_own_fits), cells[0])
        return [own_cell] if own_cell is cells[0] else [own_cell, cells[0]]

    def read_curves(self, group: FitGroup) -> Curves:
        """The curves of the fits of `group`. They are read on demand, since figures show few of the cells."""
        for cell in group.split_cells():
            fits = [fit for fit in cell.fit_rows if fit["key"] not in self._curves]
            published_curves = {}
            if any(fit["published"] for fit in fits):
                published_curves = read_curves(self._published_directory, cell.first_row)
            for fit in fits:
                if fit["published"]:
                    self._curves[fit["key"]] = published_curves.get(fit["key"], {})
                else:
                    path = get_record_path(self._output_directory, fit["key"])
                    self._curves[fit["key"]] = Record.read(path, curves=True).curves
        return {fit["key"]: self._curves[fit["key"]] for fit in group.fit_rows}
