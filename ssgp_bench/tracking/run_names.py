"""Run names. MLflow always shows the name, but only about 20 characters of it, so the error comes first."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ssgp_bench.benchmark.store.records import Record
from ssgp_bench.reporting.analysis.varying_keys import format_key_value, get_key_values
from ssgp_bench.reporting.summary import SCORED

_HASH_PREFIX_LENGTH = 6


def build_run_labels(records: Sequence[Record], varying_keys: Collection[str]) -> dict[str, str]:
    """Return, by record key, a label such as `hnn noise=0.1 · pendulum` that is unique to the record's cell and method.

    Args:
        records: All records of an output directory.
        varying_keys: The keys to show, in order.
    """
    labels = {}
    for record, values in zip(records, get_key_values(records), strict=True):
        row = record.row
        model = f"bound ({row['model']})" if record.details.get("traits", {}).get("bound") else row["model"]
        overrides = [
            f"{key.removeprefix('model.')}={format_key_value(values[key])}"
            for key in varying_keys
            if key in values and key != "system"
        ]
        labels[row["key"]] = " ".join([model, *overrides, "·", row["system"]])
    # An edit to a system, a data file or a model's code changes only a hash.
    for column in "data_hash", "settings_hash":
        hashes_by_label = defaultdict(set)
        for record in records:
            hashes_by_label[labels[record.row["key"]]].add(record.row[column])
        for row in (record.row for record in records):
            if len(hashes_by_label[labels[row["key"]]]) > 1:
                labels[row["key"]] += f" {column}={row[column][:_HASH_PREFIX_LENGTH]}"
    return labels


def format_fit_run_name(row: Mapping[str, Any], error: float, label: str) -> str:
    """Return a name such as `0.0213 hnn noise=0.1 · pendulum #2`. An unscored fit shows its status."""
    outcome = f"{error:.3g}" if row["status"] in SCORED else row["status"]
    return f"{outcome} {label} #{row['resampling']}"


def format_summary_run_name(summary: Mapping[str, Any], label: str) -> str:
    """Return a name such as `0.0213 (1/5 failed) hnn noise=0.1 · pendulum` for a row of `summarise`."""
    median_error, total = summary["error_median"], summary["fits"] + summary["skipped"]
    counts = ", ".join(
        f"{summary[status]}/{total} {status}" for status in ("failed", "diverged", "skipped") if summary[status]
    )
    if not counts:
        return f"{median_error:.3g} {label}"
    return f"{median_error:.3g} ({counts}) {label}" if math.isfinite(median_error) else f"{counts} {label}"
