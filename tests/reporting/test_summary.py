import math
import statistics

import pytest
from fixtures.records import build_records

from ssgp_bench.benchmark.store.results import build_frame
from ssgp_bench.reporting.formatting import format_mean
from ssgp_bench.reporting.summary import summarise


def summarise_records(records):
    return summarise(build_frame(record.row for record in records))


def get_rows_by_model(records):
    return {row["model"]: row for row in summarise_records(records).to_dict("records")}


def test_mean_standard_error_and_median():
    errors = [0.1, 0.4, 0.2, 0.9, 0.3]
    row = get_rows_by_model(build_records({"ssgp": errors}))["ssgp"]
    assert row["fits"] == 5
    assert row["mse_mean"] == pytest.approx(0.38)
    assert row["mse_se"] == pytest.approx(statistics.stdev(errors) / math.sqrt(5))
    assert row["mse_median"] == 0.3


def test_diverged_fit_is_infinite_in_median_and_excluded_from_mean():
    rows = get_rows_by_model(build_records({"ssgp": [0.1, 0.3, "diverged"], "hnn": [0.01, "diverged", "diverged"]}))
    assert (rows["ssgp"]["mse_mean"], rows["ssgp"]["mse_median"]) == (pytest.approx(0.2), 0.3)
    assert format_mean(rows["ssgp"], "mse") == "0.20 ± 0.10 (1 diverged)"
    assert rows["hnn"]["mse_median"] == rows["hnn"]["mse_task2_median"] == math.inf
    assert (rows["ssgp"]["rank"], rows["hnn"]["rank"]) == (1, 2)  # although the mean of hnn is lower


@pytest.mark.parametrize("errors", [["diverged"] * 4, [0.1, "diverged"], ["diverged"]])
def test_median_next_to_infinity_is_infinite(errors):
    assert summarise_records(build_records({"ssgp": errors}))["mse_median"].item() == math.inf


def test_infinite_metric_of_scored_fit_makes_mean_infinite():
    records = build_records({"ssgp": [0.1] * 3}, nlpd=-1.0)
    records[0].row["nlpd"] = math.inf
    row = get_rows_by_model(records)["ssgp"]
    assert (row["nlpd_mean"], row["nlpd_median"]) == (math.inf, -1.0)


def test_fit_that_diverged_after_task_1_counts_as_diverged():
    records = build_records({"ssgp": [0.2, 0.001]})
    records[1].row |= {"status": "diverged", "mse_task2": None}
    row = get_rows_by_model(records)["ssgp"]
    assert (row["mse_mean"], row["mse_median"]) == (0.2, math.inf)
    assert row["fit_seconds_mean"] == pytest.approx((1.2 + 1.001) / 2)


def test_divergence_does_not_fill_inapplicable_metrics():
    rows = get_rows_by_model(
        build_records({"hnn": [1.0, "diverged"], "ssgp": [0.1, "diverged"]})
        + build_records({"dsymoden": ["diverged"]}, friction=0.0)
    )
    assert math.isnan(rows["hnn"]["friction_sq_error_median"])
    assert rows["ssgp"]["friction_sq_error_median"] == math.inf
    assert math.isnan(rows["dsymoden"]["mse_task2_median"])
    assert math.isnan(rows["dsymoden"]["friction_sq_error_median"])


def test_failed_fits_are_counted_and_excluded_from_statistics():
    rows = get_rows_by_model(build_records({"ssgp": [0.5, "timeout", "failed", "not_converged"], "hnn": ["failed"]}))
    assert [rows["ssgp"][name] for name in ("fits", "failed", "not_converged")] == [4, 2, 1]
    assert rows["ssgp"]["mse_median"] == pytest.approx(0.3)
    assert format_mean(rows["hnn"], "error") == "failed"


def test_oracle_is_not_ranked():
    rows = get_rows_by_model(build_records({"oracle": [0.001], "ssgp": [0.1], "hnn": [1.0]}))
    assert math.isnan(rows["oracle"]["rank"])
    assert rows["ssgp"]["rank"] == 1


@pytest.mark.parametrize(
    "columns",
    [
        {"settings_hash": "x"},
        {"data_hash": "x"},
        {"protocol": "printed"},
        {"noise": 0.2},
        {"seed": 1},
        {"variant": "x"},
    ],
)
def test_fits_that_differ_are_not_pooled(columns):
    summary = summarise_records(build_records({"ssgp": [1.0, 1.0]}) + build_records({"ssgp": [3.0, 3.0]}, **columns))
    assert sorted(summary["mse_mean"]) == [1.0, 3.0]


def test_file_cell_with_empty_columns_is_summarised():
    file_cell = {"protocol": "holdout", "friction": None, "noise": None, "freq": None}
    rows = get_rows_by_model(build_records({"ssgp": [1.0, 3.0], "hnn": [5.0]}, **file_cell))
    assert (rows["ssgp"]["mse_mean"], rows["ssgp"]["rank"], rows["hnn"]["rank"]) == (2.0, 1, 2)
    assert math.isnan(rows["hnn"]["mse_se"])
