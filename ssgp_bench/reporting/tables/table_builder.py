"""Helpers that turn rows into the parts of a `Table`."""

from collections.abc import Sequence

lazy import pandas as pd

from ssgp_bench.reporting.analysis.method_labels import BOUND_TRAINING, Row
from ssgp_bench.reporting.formatting import ColumnFormatters, format_columns

# Entries of `FitGroup` and `KeySweep` rows that are not scalars, or that repeat other columns.
_INTERNAL_COLUMNS = frozenset({"fit_rows", "cell", "method", "version", "key_values", "series", "row_index", "x"})


def build_text_frame(rows: Sequence[Row], columns: ColumnFormatters) -> pd.DataFrame:
    """The text of a table, without the columns that are empty in every row."""
    texts = format_columns(rows, columns)
    return pd.DataFrame(zip(*texts.values(), strict=True), columns=list(texts), dtype=object)


def build_data_frame(rows: Sequence[Row], metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """The unrounded values of `rows`; of the statistics of a summary only those of `metrics`, if given."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in _INTERNAL_COLUMNS]
    if metrics is not None:
        parts = [name.rpartition("_") for name in names]
        names = ["".join(part) for part in parts if part[2] not in ("mean", "se", "median") or part[0] in metrics]
    return pd.DataFrame([[row.get(name) for name in names] for row in rows], columns=names, dtype=object)


def get_training_groups(rows: Sequence[Row]) -> list[str]:
    """Each row's training category; empty if the ranked methods all have the same one."""
    categories = [row["training"] for row in rows]
    return categories if len(set(categories) - {BOUND_TRAINING}) > 1 else []
