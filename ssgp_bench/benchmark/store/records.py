"""The record store: one atomically written file per fit. All other results are views of these files."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ssgp_bench.storage.ownership import move_to_directory
from ssgp_bench.storage.serialization import Arrays, DamagedFileError, Format

FORMAT = Format("record", 1)

# Cell columns added after release 0.1, each with the value that earlier fits implicitly had.
CELL_COLUMN_DEFAULTS: dict[str, Any] = {}
# The fits of one cell share these. `data_hash` covers the system's definition, or the content of a user's file.
CELL_COLUMNS = [
    *("protocol", "system", "friction", "noise", "trajectories", "freq", "seed", "data_hash"),
    *CELL_COLUMN_DEFAULTS,
]
# Fits are averaged only if these agree too.
METHOD_COLUMNS = ["model", "variant", "settings_hash"]
# A record or an export that lacks one of these reads as empty there.
METRIC_COLUMNS = [
    "mse",
    "mse_task2",
    "normalised_rmse",
    "friction_estimate",
    "friction_sq_error",
    "friction_low",
    "friction_high",
    "friction_coverage",
    "cumulative_trajectory_error",
    "cumulative_energy_error",
    "valid_time",
    "coverage",
    "nlpd",
    "validation_mse",
    "fit_seconds",
]
COLUMNS = [*CELL_COLUMNS, "resampling", *METHOD_COLUMNS, "status", *METRIC_COLUMNS, "message", "key"]

FINISHED = ("ok", "not_converged", "diverged")  # statuses that are results
SKIPPED = "skipped"  # the model states that it cannot be fitted to the cell; `message` has the reason
SETTLED = (*FINISHED, SKIPPED)  # statuses that a rerun keeps
RETRIED = ("timeout", "failed")


@dataclass
class Record:
    """The result of one fit.

    Attributes:
        row: Its row of `results.csv`, by `COLUMNS`. A metric that does not apply is None or absent.
        details: Settings, traits, package versions, commit, scoring version and timestamps.
        curves: `learning_curve`, and the curves of `metrics.Scores`.
        model_header: With `model_arrays`, the value of `FittedModel.pack`. None if training gave no model.
    """

    row: dict[str, Any]
    details: dict[str, Any] = field(default_factory=dict)
    curves: Arrays = field(default_factory=dict)
    model_header: dict[str, Any] | None = None
    model_arrays: Arrays = field(default_factory=dict)

    def write(self, path: Path) -> None:
        """Write the record. A damaged file at `path` is quarantined, and one of a newer format raises."""
        quarantine_if_damaged(path)
        arrays = {f"curves/{name}": value for name, value in self.curves.items()}
        arrays |= {f"model/{name}": value for name, value in self.model_arrays.items()}
        FORMAT.write(path, {"row": self.row, "details": self.details, "model": self.model_header}, arrays)

    @classmethod
    def read(cls, path: Path, *, curves: bool = False, model: bool = False) -> Record:
        """Read and verify a record. Its curves and its fitted model are returned only on request."""
        header, arrays = FORMAT.read(path, lambda name: curves if name.startswith("curves/") else model)
        if not (header.keys() >= {"row", "details", "model"} and header["row"].keys() >= {"key", "status"}):
            raise DamagedFileError(f"{path} is damaged: its header is incomplete")

        def select_arrays(prefix: str) -> Arrays:
            return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}

        row = CELL_COLUMN_DEFAULTS | header["row"]
        return cls(row, header["details"], select_arrays("curves/"), header["model"], select_arrays("model/"))


def get_record_path(output_directory: Path, key: str) -> Path:
    """Return the path of the record of the fit with this key."""
    return output_directory / "records" / f"{key}.npz"


def omit_default_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cell columns to hash: without those at their `CELL_COLUMN_DEFAULTS`, so adding one changes no key."""
    return {name: value for name, value in columns.items() if (name, value) not in CELL_COLUMN_DEFAULTS.items()}


def read_intact_record(path: Path) -> Record | None:
    """Return the record at `path` without its arrays, or None if it is absent or damaged.

    Raises:
        InputError: The record has a newer format or cannot be opened, so it must not be replaced.
    """
    try:
        return Record.read(path) if path.exists() else None
    except DamagedFileError:
        return None


def quarantine_if_damaged(path: Path) -> Path | None:
    """Move a damaged record to `records/damaged/` and return its new path. Raises as `read_intact_record` does."""
    if path.exists() and read_intact_record(path) is None:
        with suppress(FileNotFoundError):  # another sweep moved it
            return move_to_directory(path, path.parent / "damaged")
    return None
