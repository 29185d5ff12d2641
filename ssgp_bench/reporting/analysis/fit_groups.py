"""Summary rows with their fits, and the groups of them that tables and figures show."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

lazy import pandas as pd

from ssgp_bench.benchmark.store.records import CELL_COLUMNS, METHOD_COLUMNS
from ssgp_bench.reporting.analysis import paper_results
from ssgp_bench.reporting.analysis.method_labels import (
    HASH_LENGTH,
    Row,
    find_versions,
    format_method_label,
    get_display_name,
    get_method,
    get_method_order,
    get_training_category,
)
from ssgp_bench.reporting.analysis.varying_keys import get_sort_key, parse_variant, remove_override
from ssgp_bench.reporting.summary import annotate_fits, summarise

# Cells that share these are ranked together. `revision` separates definitions or files that have the same name.
SYSTEM_COLUMNS = ("protocol", "system", "revision")
# Cells that share these differ only in friction, trajectory count and frequency. Fits are averaged only within them.
SETUP_COLUMNS = (*SYSTEM_COLUMNS, "system_overrides", "noise", "seed")


@dataclass(frozen=True, eq=False)
class FitGroup:
    """Rows of `summarise`, one per cell and method, as dictionaries in which a missing cell column is None.

    Each row also has:

    - `fit_rows`: its fits, in the order of their resamplings
    - `cell`: the values of `CELL_COLUMNS`
    - `method`, `version`, `label` and `training`: see the module `method_labels`
    - `system_overrides`: the `system.*` part of its variant, which describes the data and is removed from `variant`
    - `revision`: a short `data_hash` if the same system and overrides occur with several, else ""
    - `error_metric`: the metric that ranks its cell
    """

    rows: list[Row]

    @classmethod
    def from_fits(cls, frame: pd.DataFrame) -> Self:
        """Summarise a table with one row per fit."""
        fits = annotate_fits(frame)
        variants = {variant: _split_variant(variant) for variant in fits["variant"].unique()}
        fits["system_overrides"] = [variants[variant][0] for variant in fits["variant"]]
        fits["variant"] = [variants[variant][1] for variant in fits["variant"]]
        hashes = fits.groupby(["protocol", "system", "system_overrides", "seed"], dropna=False)["data_hash"]
        fits["revision"] = fits["data_hash"].str[:HASH_LENGTH].where(hashes.transform("nunique") > 1, "")

        fit_rows = defaultdict(list)
        for fit in _convert_to_rows(fits.sort_values("resampling")):
            fit_rows[_get_row_key(fit)].append(fit)
        rows = _convert_to_rows(summarise(fits))
        versions = find_versions(map(get_method, rows))
        for row in rows:
            row["fit_rows"] = fit_rows[_get_row_key(row)]
            first_fit, method = row["fit_rows"][0], get_method(row)
            row |= {name: first_fit[name] for name in ("system_overrides", "revision", "error_metric", "latent_states")}
            row |= {"cell": tuple(row[name] for name in CELL_COLUMNS), "method": method, "version": versions[method]}
            row["training"] = get_training_category(row)
            row["label"] = format_method_label(get_display_name(method[0]), row["bound"], method[1], row["version"])
        return cls(sorted(rows, key=get_method_order))

    @property
    def first_row(self) -> Row:
        return self.rows[0]

    @cached_property
    def cells(self) -> list[tuple[Any, ...]]:
        return sorted({row["cell"] for row in self.rows}, key=_get_tuple_order)

    @property
    def fit_rows(self) -> list[Row]:
        return [fit for row in self.rows for fit in row["fit_rows"]]

    @property
    def has_own_fits(self) -> bool:
        return any(row["published"] < len(row["fit_rows"]) for row in self.rows)

    @property
    def has_published_fits(self) -> bool:
        return any(row["published"] for row in self.rows)

    def get_values(self, column: str) -> list[Any]:
        """The distinct values of a column, in the order of the rows."""
        return list(dict.fromkeys(row[column] for row in self.rows))

    def select_rows(self, predicate: Callable[[Row], Any]) -> Self:
        return type(self)([row for row in self.rows if predicate(row)])

    def split_by(self, columns: Sequence[str]) -> list[Self]:
        """One group for each combination of the values of `columns`, in sorted order."""
        groups = group_rows(self.rows, lambda row: tuple(row[name] for name in columns))
        return [type(self)(groups[values]) for values in sorted(groups, key=_get_tuple_order)]

    def split_cells(self) -> list[Self]:
        return self.split_by(["system_overrides", *CELL_COLUMNS])

    def split_systems(self) -> list[Self]:
        """One group for each system and protocol, the paper's first."""
        return sorted(self.split_by(SYSTEM_COLUMNS), key=lambda group: _get_system_order(group.first_row))

    def split_suites(self) -> list[Self]:
        """The systems that share figures: under each protocol the paper's two, and all the others."""
        rows = (row for system in self.split_systems() for row in system.rows)
        suites = group_rows(rows, lambda row: (row["protocol"], row["system"] in paper_results.SYSTEMS))
        return [type(self)(suite_rows) for suite_rows in suites.values()]


def group_rows[Key](rows: Iterable[Row], get_key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    """The rows with each key, in the order of first occurrence."""
    groups = defaultdict(list)
    for row in rows:
        groups[get_key(row)].append(row)
    return dict(groups)


def _split_variant(variant: str) -> tuple[str, str]:
    """The overrides of the system in `variant`, and the remaining ones."""
    overrides = {key: value for key, value in parse_variant(variant).items() if key.startswith("system.")}
    for key in overrides:
        variant = remove_override(variant, key)
    return " ".join(f"{key}={value}" for key, value in overrides.items()), variant


def _convert_to_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as dictionaries. A missing cell column becomes None, since NaN does not equal itself in a key."""
    columns = {name: frame[name].tolist() for name in frame.columns}
    for name in CELL_COLUMNS:
        columns[name] = [value if value == value else None for value in columns[name]]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _get_row_key(row: Row) -> tuple[Any, ...]:
    return tuple(row[name] for name in (*CELL_COLUMNS, *METHOD_COLUMNS))


def _get_tuple_order(values: tuple[Any, ...]) -> list[Any]:
    return [get_sort_key("" if value is None else value) for value in values]


def _get_system_order(row: Row) -> tuple[Any, ...]:
    systems = paper_results.SYSTEMS
    system_index = systems.index(row["system"]) if row["system"] in systems else len(systems)
    return row["protocol"] != "released", row["protocol"] != "printed", row["protocol"], system_index
