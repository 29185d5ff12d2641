import math
from itertools import combinations

import numpy as np
import pytest
from fixtures.records import build_records
from scipy import stats

from ssgp_bench.reporting.analysis.comparisons import PairedErrors, list_tasks
from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.summary import build_fit_table


def build_group(records):
    return FitGroup.from_fits(build_fit_table(records))


def compare_arrays(values):
    """All pairs of the rows of `values` (methods, independent datasets)."""
    errors = PairedErrors([(str(i),) for i in range(len(values))], np.array(values), np.arange(len(values[0])))
    return errors.compare_pairs(list(combinations(errors.methods, 2)))


def compare_records(records):
    errors = PairedErrors.from_rows(build_group(records).rows)
    return {(one.first[0], one.second[0]): one for one in errors.compare_pairs(list(combinations(errors.methods, 2)))}


def test_ratio_interval_and_p_value_match_paired_t_test():
    values = np.random.default_rng(0).lognormal(size=(3, 7))
    values[2, 4:] = np.nan
    for comparison, (first, second) in zip(compare_arrays(values), combinations(values, 2), strict=True):
        first, second = first[~np.isnan(second)], second[~np.isnan(second)]
        expected = stats.ttest_rel(np.log(first), np.log(second))
        assert comparison.ratio == pytest.approx(stats.gmean(first / second))
        assert comparison.p_value == pytest.approx(expected.pvalue)
        assert [comparison.ratio_low, comparison.ratio_high] == pytest.approx(np.exp(expected.confidence_interval()))


@pytest.mark.parametrize("status", ["diverged", "failed", "timeout"])
def test_unsuccessful_fit_loses_its_pair(status):
    comparison = compare_records(build_records({"ssgp": [0.1, *[status] * 8], "hnn": [1.0] * 10}))["ssgp", "hnn"]
    counts = comparison.pair_count, comparison.win_count, comparison.loss_count, comparison.unsuccessful_count
    assert counts == (9, 1, 8, 8)
    assert comparison.p_value == pytest.approx(2 * (1 + 9) / 2**9)
    assert comparison.ratio == pytest.approx(0.1)
    assert not comparison.first_is_better


@pytest.mark.parametrize("errors", [[0.0, 1, 2], [math.inf] * 3])
def test_identical_errors_have_p_value_one(errors):
    assert compare_arrays([errors, errors])[0].p_value == 1


def test_pairing_detects_small_consistent_ratio_under_large_variance():
    errors = np.array([0.01, 1.0, 0.1, 10.0, 3.0])
    records = build_records(
        {"ssgp": errors, "hnn": errors * [1.2, 1.21, 1.19, 1.2, 1.22], "node": errors[::-1], "oracle": errors / 9}
    )
    comparisons = compare_records([records[index] for index in np.random.default_rng(0).permutation(len(records))])
    assert set(comparisons) == {("ssgp", "hnn"), ("ssgp", "node"), ("node", "hnn")}
    assert comparisons["ssgp", "hnn"].is_significant
    assert comparisons["ssgp", "hnn"].first_is_better
    assert not comparisons["ssgp", "node"].is_significant


def test_only_fits_of_same_dataset_are_paired():
    records = build_records({"ssgp": [1.0, 2.0], "hnn": [4.0]}) + build_records(
        {"ssgp": [50.0], "node": [1.0]}, freq=3.0
    )
    comparisons = compare_records(records)
    assert ("node", "hnn") not in comparisons
    assert (comparisons["ssgp", "hnn"].pair_count, comparisons["ssgp", "hnn"].ratio) == (1, pytest.approx(0.25))
    assert not comparisons["ssgp", "hnn"].is_significant


def test_noise_levels_share_random_draws_and_count_once():
    errors = {"ssgp": [1.0, 2.0, 3.0], "hnn": [2.0, 2.5, 9.0]}
    single, by_noise, by_freq = (
        compare_records([record for cell in cells for record in build_records(errors, **cell)])["ssgp", "hnn"]
        for cells in ([{}], [{"noise": 0.1}, {"noise": 0.2}], [{"freq": 3.0}, {"freq": 5.0}])
    )
    assert (by_noise.pair_count, by_noise.p_value) == (6, pytest.approx(single.p_value))
    assert by_freq.p_value < single.p_value / 5


def test_adjustment_controls_false_discoveries():
    rng = np.random.default_rng(1)
    trials = [compare_arrays(rng.lognormal(size=(6, 5))) for _ in range(30)]
    assert sum(any(one.is_significant for one in trial) for trial in trials) <= 4
    assert sum(any(one.p_value < 0.05 for one in trial) for trial in trials) > 8


def test_reference_comparisons_are_adjusted_among_themselves():
    values = np.random.default_rng(2).lognormal(size=(4, 6)) * [[1], [3], [9], [1]]
    errors = PairedErrors.from_rows(build_group(build_records(dict(zip("abcd", values, strict=True)))).rows)
    expected = stats.false_discovery_control([stats.ttest_rel(*np.log([row, values[0]])).pvalue for row in values[1:]])
    assert [one.adjusted_p_value for one in errors.compare_with(errors.methods[0]).values()] == pytest.approx(expected)


def test_task_2_is_listed_only_where_it_was_scored():
    records = build_records({"ssgp": [0.1, "diverged"]}, friction=0.1, mse_task2=None) + build_records({"ssgp": [0.1]})
    titles = [task.title for task in list_tasks(build_group(records))]
    assert titles == ["Task 1, friction 0.05", "Task 2, friction 0.05 → 0", "Task 1, friction 0.1"]
