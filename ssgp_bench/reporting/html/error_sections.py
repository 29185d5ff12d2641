"""The sections that compare errors: along the swept keys, in pairs, of the friction, and against training time."""

import json
from functools import partial
from typing import Any

from ssgp_bench.reporting.analysis.comparisons import Comparison, PairedErrors, list_tasks
from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.analysis.method_labels import Method, Row, get_display_name
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.analysis.standings import rank_methods
from ssgp_bench.reporting.analysis.sweeps import KeySweep
from ssgp_bench.reporting.document import Plot, Section, Table
from ssgp_bench.reporting.figures.error_figures import draw_paired_ratios, draw_sweep, draw_training_times
from ssgp_bench.reporting.figures.style import build_line_styles
from ssgp_bench.reporting.formatting import METRIC_NAMES, format_list
from ssgp_bench.reporting.group_titles import format_name, format_origin, format_pooled_name, format_title
from ssgp_bench.reporting.tables.model_tables import build_friction_table
from ssgp_bench.reporting.tables.ranking_tables import build_pairs_table, build_reference_table, build_sweep_table

_KEY_DESCRIPTIONS = {"trajectories": "the number of trajectories", "freq": "the sampling frequency"}
_MAX_OPEN_ROWS = 24  # a longer table of a sweep starts folded


def build_sweep_section(report: ReportData) -> Section:
    """A figure and a table for each slice along a key that varies."""
    if all(len(sweep.values) == 1 for sweep in report.sweeps):
        section = Section("errors", "Error of each model", "")
    else:
        descriptions = dict.fromkeys(_describe_key(sweep) for sweep in report.sweeps if len(sweep.values) > 1)
        section = Section(
            "errors",
            f"Error against {format_list(descriptions) if len(descriptions) < 3 else 'the keys that vary'}",
            "",
        )
    for sweep in report.sweeps:
        group, is_swept = sweep.group, len(sweep.values) > 1
        kind = f"{'figure3 ' if sweep.key == 'trajectories' else ''}error vs {sweep.key.replace('.', ' ')}"
        omitted_keys = [sweep.key] if is_swept else []
        name, identity = format_name(kind, group, omitted_keys=omitted_keys), _get_sweep_identity(sweep)
        title = format_title(group, omitted_keys) + format_origin(group)
        title = f"Error against {_describe_key(sweep)}: {title}" if is_swept else title
        if report.has_figures(group):
            caption = (
                f"Mean {METRIC_NAMES[group.first_row['error_metric']]} ± standard error over resamplings. Values are "
                "evenly spaced on the horizontal axis, and methods are offset to separate them."
            )
            if any(row["diverged"] + row["failed"] for row in group.rows):
                caption += " A hollow marker is a mean that excludes diverged or failed fits."
            if any(row["x"] is None for row in group.rows):
                caption += " A horizontal line with one marker is a model for which the key was not varied."
            styles = build_line_styles(group.rows, report.build_labels(group.rows, "series"), "series")
            section.items.append(
                Plot(name, title, caption, partial(draw_sweep, sweep, styles, title), identity=identity)
            )
        if is_swept:
            table = build_sweep_table(report, sweep, name, title, identity)
            table.folded = len(table.text) > _MAX_OPEN_ROWS
            section.items.append(table)
    return section


def _describe_key(sweep: KeySweep) -> str:
    if not sweep.key.startswith("model."):
        return _KEY_DESCRIPTIONS.get(sweep.key, sweep.key)
    models = sweep.group.select_rows(lambda row: row["x"] is not None).get_values("model")
    return f"{sweep.key.removeprefix('model.')} of {format_list(map(get_display_name, models))}"


def _get_sweep_identity(sweep: KeySweep) -> list[Any]:
    """What is fixed in a sweep. Further values of its key extend the same figure, so they are not part of it."""
    names = [name for name in ("system", "friction", "noise", "trajectories", "freq", "seed") if name != sweep.key]
    # Overrides of the system, and the seed of a file's split, are part of `data_hash`.
    changes_hash = sweep.key.startswith("system.") or (
        sweep.key == "seed" and sweep.group.first_row["protocol"] == "holdout"
    )
    names.append("revision" if changes_hash else "data_hash")
    overrides = {
        f"{key}={value}"
        for row in sweep.group.rows
        for key, value in row["key_values"].items()
        if key.startswith("system.") and key != sweep.key and key in row["system_overrides"]
    }
    return [sweep.key, sorted(overrides), *(sorted(sweep.group.get_values(name), key=str) for name in names)]


def build_paired_section(report: ReportData) -> Section:
    """Ratios to the reference, and the tables of all pairs."""
    text = (
        "In a resampling every method gets the same data, so errors are compared pair by pair, over all the cells that "
        "two methods share. Cells that differ only in noise or in the system's parameters share their random draws, "
        "and count as one observation. The test trajectories are fixed: the uncertainty is that of the training data."
    )
    section = Section("paired", "Which differences are significant", text)
    if "holdout" in report.results.get_values("protocol"):
        section.notes.append(
            "Under protocol holdout all resamplings come from one recording. They are not independent, so standard "
            "errors, intervals and tests understate the uncertainty."
        )
    pairs_tables = []
    for suite in report.suites:
        if reference := _choose_reference(report, suite):
            section.items += _build_reference_items(report, suite, reference)
        for system in suite.split_systems():
            pairs_tables += [table for task in list_tasks(system) if (table := build_pairs_table(report, system, task))]
    section.items += pairs_tables
    if not section.items:
        section.text = "Not shown: it needs two methods fitted to the same data."
    return section


def _choose_reference(report: ReportData, suite: FitGroup) -> Row | None:
    """The requested model, else the paper's, else the best."""
    if reference := report.find_reference(suite) or report.find_reference(suite, "ssgp"):
        return reference
    return next((row for row in rank_methods(suite) if not row["bound"]), None)


def _build_reference_items(report: ReportData, suite: FitGroup, reference: Row) -> list[Plot | Table]:
    """The figure of the ratios to `reference`; and if the user named it, their table for each system."""
    items: list[Plot | Table] = []
    panels: dict[str, dict[Method, Comparison]] = {}
    for system in suite.split_systems():
        comparisons = {
            task: by_method
            for task in list_tasks(system)
            if (
                by_method := PairedErrors.from_rows(task.select_cells(system).rows, task.metric).compare_with(
                    reference["method"]
                )
            )
        }
        heading = " #".join(filter(None, [system.first_row["system"], system.first_row["revision"]]))
        panels |= {f"{heading}\n{task.title}": by_method for task, by_method in comparisons.items()}
        if comparisons and reference["model"] == report.reference and len(system.cells) > 1:
            items.append(build_reference_table(report, system, reference, comparisons))
    if panels and report.has_figures(suite):
        title = format_title(suite) + format_origin(suite)
        caption = (
            f"The geometric mean of each method's error over that of {reference['label']}: left of the line is better. "
            "Significance is at a false discovery rate of 5% within a panel. Pairs with a diverged or failed fit count "
            "in the test, but not in the ratio."
        )
        styles = build_line_styles(suite.rows, report.build_labels(suite.rows))
        draw = partial(draw_paired_ratios, panels, reference["method"], styles, title)
        name = format_pooled_name("paired", suite, f"vs {reference['model']}")
        items.insert(0, Plot(name, title, caption, draw, identity=[suite.cells, reference["method"][:2]]))
    return items


def build_friction_section(report: ReportData) -> Section:
    tables = [table for suite in report.suites if (table := build_friction_table(report, suite))]
    for table in tables[1:]:
        table.folded = True
    text = "" if tables else "Not shown: it needs a cell with known friction, and a model that learns friction."
    return Section("friction", "Friction (Table 2)", text, [*tables])


def build_training_time_section(report: ReportData) -> Section:
    text = "CPU time on one thread for training and any search over settings, without compilation or scoring."
    section = Section("time", "Error against training time", text)
    if len({json.dumps(report.get_details(row).get("hardware")) for row in report.results.rows}) > 1:
        section.notes.append("These fits ran on different hardware, so their times are only roughly comparable.")
    caption = "Faint markers are single fits, and large ones medians. A method whose median is infinite has none."
    for index, suite in enumerate(filter(report.has_figures, report.suites)):
        systems = filter(report.has_figures, suite.split_systems())
        cells = [cell for system in systems for cell in report.find_featured_cells(system)]
        group = FitGroup([row for cell in cells for row in cell.rows])
        title, styles = (
            format_title(group) + format_origin(group),
            build_line_styles(group.rows, report.build_labels(group.rows)),
        )
        draw = partial(draw_training_times, cells, styles, title)
        section.items.append(Plot(format_name("time", group), title, caption, draw, index > 0, identity=group.cells))
    return section
