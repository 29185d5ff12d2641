"""MLflow's saved views of an experiment: Means and Fits, with columns and charts for the keys that vary."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ssgp_bench.benchmark.metrics import get_ranking_metric
from ssgp_bench.benchmark.store.records import Record
from ssgp_bench.tracking.backends.interface import Backend
from ssgp_bench.tracking.run_content import CHART_METRIC, SUMMARY_METRICS

VIEW_TAG_PREFIX = "mlflow.sharedViewState."
MEANS_VIEW, FITS_VIEW = "Means", "Fits"

type ViewState = dict[str, Any]  # in the format that MLflow's "Save view" stores

# Widths in pixels. MLflow prints all 17 digits of a metric, and a narrower column would cut off the exponent.
_METRIC_WIDTH = 180
_COUNT_WIDTH = 85
_PARAM_WIDTH = 110
_PINNED_WIDTHS = {"attributes.`Run Name`": 310, "runDateAndNestInfo": 130}
_CONTEXT_PARAMS = ["model", "system", "protocol", "friction", "noise", "trajectories", "freq"]
_CHART_SECTION = "Error against the swept keys"  # MLflow sorts it before its own section, "Model metrics"
_MAX_CHART_RUNS = 500  # MLflow's largest page of runs


def build_views(
    records: Sequence[Record], varying_keys: Sequence[str], parent_run_ids: Sequence[str]
) -> dict[str, ViewState]:
    """Return the state of each view by name. The runs `parent_run_ids` are expanded, so that their children show."""
    ranking_metrics = {get_ranking_metric(record.row["protocol"]) for record in records}
    metric = ranking_metrics.pop() if len(ranking_metrics) == 1 else "mse"
    params = list(dict.fromkeys([*varying_keys, *_CONTEXT_PARAMS]))
    means_columns = {
        f"metrics.`{metric}_median`": _METRIC_WIDTH,
        **{f"params.`{param}`": _PARAM_WIDTH for param in varying_keys},
        **{f"metrics.`{count}`": _COUNT_WIDTH for count in ("fits", "failed", "diverged")},
        **{f"metrics.`{name}`": _METRIC_WIDTH for name in (f"{metric}_mean", f"{metric}_se", "mse_task2_mean")},
        **{f"params.`{param}`": _PARAM_WIDTH for param in params},
    }
    fits_columns = {
        f"metrics.`{metric}`": _METRIC_WIDTH,
        **{f"params.`{param}`": _PARAM_WIDTH for param in ("status", *varying_keys)},
        **{f"metrics.`{name}`": _METRIC_WIDTH for name in ("mse_task2", "friction_estimate", "fit_seconds")},
        **{f"params.`{param}`": _PARAM_WIDTH for param in params},
    }
    expansion = {"runsExpanded": dict.fromkeys(parent_run_ids, True)}
    return {
        MEANS_VIEW: _build_table_state("summary", means_columns) | expansion | _build_chart_state(varying_keys, metric),
        FITS_VIEW: _build_table_state("fit", fits_columns) | expansion,
    }


def save_views(backend: Backend, experiment_id: str, views: Mapping[str, ViewState]) -> None:
    """Store `views` as experiment tags. A view that the user has saved under the same name is kept."""
    tags = backend.get_experiment_tags(experiment_id)
    for name, state in views.items():
        # The prefix marks a generated view: MLflow's own JSON has no spaces, and a real creation time.
        prefix, key = json.dumps({"name": name, "createdAt": 0}).removesuffix("}"), VIEW_TAG_PREFIX + name
        value = json.dumps({"name": name, "createdAt": 0, "state": json.dumps(state)})
        if tags.get(key) != value and tags.get(key, prefix).startswith(prefix):
            backend.set_experiment_tag(experiment_id, key, value)


def _build_table_state(kind: str, column_widths: Mapping[str, int]) -> ViewState:
    """A table of the runs of one `kind`, sorted by its first column."""
    columns = list(column_widths)
    return {
        "searchFilter": f"tags.kind = '{kind}'",
        "orderByKey": columns[0],
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": [*_PINNED_WIDTHS, *columns],
        "columnWidths": {**_PINNED_WIDTHS, **column_widths},
    }


def _build_chart_state(varying_keys: Sequence[str], metric: str) -> ViewState:
    """A scatter chart for each of `varying_keys`. MLflow adds a bar chart for each metric that has no entry."""
    sweep_charts = [
        {
            "uuid": f"ssgp-bench:{key}",
            "type": "SCATTER",
            "metricSectionId": _CHART_SECTION,
            "xaxis": {"type": "PARAM", "key": key},
            "yaxis": {"type": "METRIC", "key": CHART_METRIC},
            "runsCountToCompare": _MAX_CHART_RUNS,
        }
        for key in varying_keys
    ]
    hidden_charts = [
        {"uuid": f"ssgp-bench:{name}", "type": "BAR", "metricKey": name, "deleted": True}
        for name in (*SUMMARY_METRICS, CHART_METRIC)
        if name != f"{metric}_median"
    ]
    sections = [_CHART_SECTION, "Model metrics"] if varying_keys else ["Model metrics"]
    return {
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [*sweep_charts, *hidden_charts],
        "compareRunSections": [
            {"uuid": name, "name": name, "display": True, "autoFillSparse": True} for name in sections
        ],
    }
