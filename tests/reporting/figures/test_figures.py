from pathlib import Path

import numpy as np
import pytest
import torch
from fixtures.records import build_records
from PIL import Image
from scipy.integrate import solve_ivp

from ssgp_bench.operators.symplectic import compute_symplectic_kernel
from ssgp_bench.reporting.analysis.method_labels import DISPLAY_NAMES, PAPER_TRAINING, SHOOTING_TRAINING
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.figures.cell_figures import draw_cell, draw_cumulative_errors, draw_phase_portraits
from ssgp_bench.reporting.figures.gram import compute_exact_gram, compute_feature_gram
from ssgp_bench.reporting.figures.style import build_line_styles, get_colour
from ssgp_bench.reporting.figures.trajectory_figures import ExampleRollout, compute_true_parts, draw_decomposition
from ssgp_bench.reporting.html.error_sections import build_sweep_section


def get_cell_arguments(records):
    report = ReportData(records, Path())
    styles = build_line_styles(report.results.rows, report.build_labels(report.results.rows))
    return report.results, {record.row["key"]: record.curves for record in records}, styles, "", records[0].details


def draw_first_sweep(records):
    return build_sweep_section(ReportData(records, Path())).items[0].figure()


def find_line(axes, label):
    return next(line for line in axes.lines if line.get_label() == label)


def test_draw_cell_writes_both_figures_in_model_colours(tmp_path):
    records = build_records({"ssgp": [0.1, 0.2], r"$\oops$": [0.0, 0.0], "hnn": ["diverged", "failed"]})
    paths = draw_cell(records, tmp_path)
    assert [path.name for path in paths] == ["phase_portrait.png", "cumulative_errors.png"]
    pixels = np.asarray(Image.open(paths[1]).convert("RGB"))
    assert (pixels == tuple(bytes.fromhex(get_colour("ssgp")[1:]))).all(axis=-1).sum() > 100


def test_cell_without_curves_has_no_figure(tmp_path):
    assert draw_cell(build_records({"ssgp": ["failed"], "hnn": ["diverged"]}), tmp_path) == []


def test_built_in_models_have_distinct_colours():
    assert len({get_colour(model) for model in [*DISPLAY_NAMES, "mine"]}) == len(DISPLAY_NAMES) + 1


def test_sweep_plots_means_and_standard_errors():
    records = build_records({"ssgp": [1.0, 3.0]}, noise=0.05) + build_records({"ssgp": [0.1, 0.3, "diverged"]})
    task1, task2 = draw_first_sweep(records).axes
    assert (task1.get_yscale(), task1.get_xlabel()) == ("log", "noise (standard deviation)")
    assert [label.get_text() for label in task1.get_xticklabels()] == ["0.05", "0.1"]
    np.testing.assert_allclose(find_line(task1, "SSGP").get_ydata(), [2.0, 0.2])
    np.testing.assert_allclose(find_line(task2, "SSGP").get_ydata(), [4.0, 0.4])
    np.testing.assert_allclose([bar[:, 1] for bar in task1.collections[0].get_segments()], [[1, 3], [0.1, 0.3]])
    [hollow] = [line for line in task1.lines if line.get_markerfacecolor() == "white"]
    np.testing.assert_allclose(hollow.get_ydata(), [0.2])


def test_legend_separates_training_categories():
    records = build_records({"ssgp": [0.1], "ssgp_shooting": [0.01]})
    figure = draw_first_sweep(records + build_records({"mine": [0.1]}, details={"traits": {"latent_states": True}}))
    assert [text.get_text() for text in figure.texts[1:]] == [SHOOTING_TRAINING, PAPER_TRAINING]
    assert [[text.get_text() for text in legend.texts] for legend in figure.legends] == [
        ["SSGP-shooting", "mine"],
        ["SSGP"],
    ]


def test_outlier_is_marked_and_excluded_from_axis_limits():
    [axes] = draw_first_sweep(
        build_records({"ssgp": [0.1], "rff": [0.2], "node": [1.0], "hnn": [1e20]}, friction=0.0)
    ).axes
    assert axes.get_ylim()[1] < 10
    assert find_line(axes, "off the scale").get_color() == get_colour("hnn")


def test_cumulative_errors_are_medians_with_diverged_fits_infinite():
    records = build_records({"ssgp": [1.0, 2.0, "diverged"], "hnn": [1.0, "diverged", "diverged"]})
    cell, *arguments = get_cell_arguments(records)
    axes = draw_cumulative_errors([cell], *arguments).axes[0]
    assert find_line(axes, "SSGP").get_ydata()[-1] == pytest.approx(2 * 1501)
    assert "HNN" not in [line.get_label() for line in axes.lines]
    assert "HNN" in axes.texts[0].get_text()


def test_portrait_shows_first_resampling_with_stored_state_names():
    records = build_records({"ssgp": [9.0, 0.1]}, dimension=4, details={"state_names": ["q1", "q2", "v1", "v2"]})
    [axes] = draw_phase_portraits(*get_cell_arguments(records[::-1])).axes
    np.testing.assert_array_equal(axes.lines[1].get_xydata(), records[0].curves["prediction"][0][:, [0, 2]])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("q1", "v1")


@pytest.mark.parametrize(("unobserved_index", "expected_label"), [(1, "q"), (0, "p")])
def test_single_observed_coordinate_is_drawn_against_time(unobserved_index, expected_label):
    records = build_records({"ssgp": [0.1]}, protocol="holdout", friction=None, noise=None)
    records[0].curves["truth"][..., unobserved_index] = np.nan
    [axes] = draw_phase_portraits(*get_cell_arguments(records)).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("time", expected_label)


def test_true_parts_match_pendulum_equations():
    times = np.linspace(0, 15, 301)
    options = {"t_eval": times, "rtol": 1e-9, "atol": 1e-9}
    states = solve_ivp(lambda _, x: [2 * x[1], -3 * np.sin(x[0]) - 0.05 * 2 * x[1]], (0, 15), [1, 1], **options).y
    conservative, dissipative = compute_true_parts(times, states.T[None], 0.05)
    np.testing.assert_allclose(conservative[0].T, [2 * states[1], -3 * np.sin(states[0])], atol=0.02)
    np.testing.assert_allclose(dissipative[0].T, [0 * times, -0.1 * states[1]], atol=1e-3)


def test_gram_matrices_match_symplectic_kernel():
    rng = np.random.default_rng(0)
    states = rng.standard_normal((5, 2))
    kernel = compute_symplectic_kernel(torch.ones(2, dtype=torch.float64), 1.0, [0.3])
    expected = kernel(torch.from_numpy(states), torch.from_numpy(states)).numpy().transpose(1, 0, 3, 2).reshape(10, 10)
    np.testing.assert_allclose(compute_exact_gram(states, 0.3), expected, atol=1e-12)
    np.testing.assert_allclose(compute_feature_gram(states, 0.3, rng.standard_normal((2, 50_000))), expected, atol=0.03)


@pytest.mark.parametrize(("state_names", "expected_texts"), [(["q", "p"], []), (["q", "v"], ["not stored"])])
def test_true_parts_are_drawn_only_for_momenta(state_names, expected_texts):
    [record] = build_records({"ssgp": [0.1]})
    figure = draw_decomposition(
        [ExampleRollout({"label": "SSGP"}, record.curves)], 0.05, "", {"state_names": state_names}
    )
    assert [text.get_text() for text in figure.axes[3].texts] == expected_texts
