"""The sections that show the predictions in one featured cell of each system, and the Gram matrices."""

from collections.abc import Callable, Iterator
from functools import partial

lazy from matplotlib.figure import Figure

from ssgp_bench.reporting.analysis.fit_groups import SETUP_COLUMNS, FitGroup
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.analysis.standings import sort_by_rank
from ssgp_bench.reporting.document import Plot, Section
from ssgp_bench.reporting.figures import gram
from ssgp_bench.reporting.figures.cell_figures import (
    CUMULATIVE_CURVES,
    draw_cumulative_errors,
    draw_phase_portraits,
    has_curves,
)
from ssgp_bench.reporting.figures.style import LineStyles, build_line_styles
from ssgp_bench.reporting.figures.trajectory_figures import ExampleRollout, draw_bands, draw_decomposition
from ssgp_bench.reporting.group_titles import format_name, format_origin, format_title
from ssgp_bench.reporting.tables.model_tables import build_calibration_table

_MAX_ROLLOUTS = 8  # rows of one figure; more would not fit a page
_EXAMPLE = "one test trajectory, from each method's first resampling"


def build_decomposition_section(report: ReportData) -> Section:
    text = "For the models that separate friction from the rest, in the cell nearest to 20 trajectories at 5 Hz."
    section = Section("parts", "Conservative and dissipative parts (Figure 4)", text)
    caption = (
        f"For {_EXAMPLE}; the truth is repeated in grey. The arrows are the two parts of the field along the "
        "trajectory of the first column, on one scale in all rows."
    )
    for cell, rollouts, remark in _list_rollouts(report, "dissipative_part"):
        draw = partial(draw_decomposition, rollouts, cell.first_row["friction"])
        section.items.append(_build_plot(report, "figure4", cell, caption + remark, draw))
    return _explain_if_empty(section)


def build_portrait_section(report: ReportData) -> Section:
    section = Section("portraits", "Phase portraits", "")
    for _, cell in _list_featured_cells(report):
        if has_curves(curves := report.read_curves(cell), "truth"):
            caption = f"For {_EXAMPLE}. Each error is that fit's, over its whole test set."
            draw = partial(draw_phase_portraits, cell, curves, _build_styles(report, cell))
            section.items.append(_build_plot(report, "portraits", cell, caption, draw))
    return _explain_if_empty(section)


def build_cumulative_section(report: ReportData) -> Section:
    section = Section("cumulative", "Cumulative errors (Figure 5)", "")
    caption = (
        "Running sums over the test times of the squared error of the state and of the true energy. Lines are medians "
        "over resamplings, in which a diverged fit is infinite. The dotted line is the duration of the training "
        "trajectories."
    )
    for system, cell in _list_featured_cells(report):
        # The featured cell, and the same without friction.
        same_data = next(
            one for one in system.split_by([*SETUP_COLUMNS, "trajectories", "freq"]) if cell.cells[0] in one.cells
        )
        cells = [
            one
            for one in same_data.split_by(["friction"])
            if one.first_row["friction"] in (0, cell.first_row["friction"])
        ]
        group = FitGroup([row for one in cells for row in one.rows])
        is_drawn = any(item.identity == group.cells for item in section.items)
        if not is_drawn and has_curves(curves := report.read_curves(group), *CUMULATIVE_CURVES):
            draw = partial(draw_cumulative_errors, cells, curves, _build_styles(report, group))
            section.items.append(_build_plot(report, "figure5", group, caption, draw))
    return _explain_if_empty(section)


def build_uncertainty_section(report: ReportData) -> Section:
    text = "For the models with a posterior. Calibrated 95% bands contain about 95% of the true states."
    section = Section("uncertainty", "Uncertainty", text)
    for suite in report.suites:
        if table := build_calibration_table(report, suite):
            table.folded = bool(section.items)
            section.items.append(table)
    caption = (
        f"95% bands of posterior rollouts for {_EXAMPLE}. On the right the prediction is subtracted, and each row "
        "has its own scale. Very wide bands are clipped."
    )
    for cell, rollouts, remark in _list_rollouts(report, "band_low"):
        section.items.append(_build_plot(report, "bands", cell, caption + remark, partial(draw_bands, rollouts)))
    return _explain_if_empty(section)


def build_gram_section(report: ReportData) -> Section:
    """It shows no results, so a report of a selection omits it."""
    caption = (
        f"The covariance between the field's components at {gram.STATE_COUNT} states along a spiral, for unit length "
        "scales and variance: from the exact kernel (eq. 4), and from M spectral points (eq. 10). The relative error "
        f"is in the Frobenius norm, averaged over {gram.DRAW_COUNT} draws of the points."
    )
    plot = Plot("gram matrices", "The exact kernel and its random features", caption, gram.draw_gram_matrices)
    return Section("gram", "Gram matrices", "", [] if report.is_selection else [plot])


def _list_featured_cells(report: ReportData) -> Iterator[tuple[FitGroup, FitGroup]]:
    """Each featured cell, after its system."""
    for system in filter(report.has_figures, report.results.split_systems()):
        for cell in report.find_featured_cells(system):
            yield system, cell


def _build_styles(report: ReportData, group: FitGroup) -> LineStyles:
    return build_line_styles(group.rows, report.build_labels(group.rows))


def _build_plot(report: ReportData, kind: str, group: FitGroup, caption: str, draw: Callable[..., Figure]) -> Plot:
    """`draw` takes the keywords `title` and `details`. Only the figures of the first suite start open."""
    title = format_title(group) + format_origin(group)
    details = max((report.get_details(row) for row in group.rows), key=lambda details: "state_names" in details)
    draw = partial(draw, title=title, details={name: details.get(name) for name in ("state_names", "duration")})
    folded = group.cells[0] not in report.suites[0].cells
    return Plot(format_name(kind, group), title, caption, draw, folded, identity=group.cells)


def _list_rollouts(report: ReportData, curve_name: str) -> Iterator[tuple[FitGroup, list[ExampleRollout], str]]:
    """Each featured cell, its best methods whose first resampling has `curve_name`, and a remark on omitted ones."""
    for _, cell in _list_featured_cells(report):
        curves, styles = report.read_curves(cell), _build_styles(report, cell)
        rows = [row for row in cell.rows if not row["bound"] and curve_name in curves[row["fit_rows"][0]["key"]]]
        best_rows = sort_by_rank(sorted(rows, key=lambda row: row["rank"])[:_MAX_ROLLOUTS])
        rollouts = [ExampleRollout(styles[row["method"]], curves[row["fit_rows"][0]["key"]]) for row in best_rows]
        remark = f" It shows the best {len(best_rows)} of {len(rows)} methods." if len(best_rows) < len(rows) else ""
        if rollouts:
            yield cell, rollouts, remark


def _explain_if_empty(section: Section) -> Section:
    if not section.items:
        section.text = "Not shown: no fit has the predictions that it needs."
    return section
