"""The sections that state what a report covers: its findings, the models, each cell, and the provenance."""

from collections import Counter
from typing import Any

lazy import pandas as pd

from ssgp_bench.reporting.analysis.fit_groups import FitGroup, group_rows
from ssgp_bench.reporting.analysis.method_labels import SHOOTING_TRAINING, get_display_name, get_method
from ssgp_bench.reporting.analysis.report_data import ReportData
from ssgp_bench.reporting.analysis.selection import format_selected_value
from ssgp_bench.reporting.analysis.standings import find_lead
from ssgp_bench.reporting.analysis.varying_keys import find_varying_keys
from ssgp_bench.reporting.document import Section, Table
from ssgp_bench.reporting.formatting import describe_lead, format_count, format_list
from ssgp_bench.reporting.group_titles import CELL_TITLE_KEYS, format_title
from ssgp_bench.reporting.tables.model_tables import build_traits_table
from ssgp_bench.reporting.tables.ranking_tables import build_cell_table, build_leaders_table, build_standings_table

_MAX_OPEN_TABLES = 4
_MAX_DESCRIBED_SYSTEMS = 4  # with more, a table has the findings and sentences repeat the first ones
_MAX_LISTED_NAMES = 8
_PROTOCOLS = {
    "released": "released follows the program that the paper's authors released",
    "printed": "printed follows the paper's text",
    "holdout": "holdout scores forecasts of held-out parts of a recording",
    "hamiltonian_gp": "hamiltonian_gp follows the benchmark of Ross and Heinonen (2023)",
}


def build_overview_section(report: ReportData) -> Section:
    """What was compared, the best method on each system, and the definitions of the report's terms."""
    results, systems = report.results, report.results.split_systems()
    models = [get_display_name(model) for model in results.get_values("model")]
    protocols = list(dict.fromkeys(system.first_row["protocol"] for system in systems))
    system_names = list(dict.fromkeys(system.first_row["system"] for system in systems))
    text = (
        f"This report compares {_format_names(models, 'model')} on "
        f"{_format_names(system_names, 'system')}, by how well each predicts test trajectories after "
        f"training on noisy ones. It covers {format_count(sum(row['fits'] for row in results.rows), 'fit')} in "
        f"{format_count(len(results.cells), 'cell')} (settings of the data)."
    )
    varying_keys = find_varying_keys([report.records[row["fit_rows"][0]["key"]] for row in results.rows])
    if swept := [_format_key(key, values) for key, values in varying_keys.items() if key not in ("protocol", "system")]:
        text += f" They vary in {format_list(swept)}."
    if report.is_mixed:
        own_count = sum(not fit["published"] for fit in results.fit_rows)
        text += f" Your own fits number {own_count:,}; the rest are published, and an asterisk marks them."
    elif results.has_published_fits:
        text += " All are published results: nothing was trained here."
    text += f" The protocol, which is the recipe for the data, is {' or '.join(protocols)}."
    section = Section("overview", "Overview", text, definitions=_list_definitions(results, protocols))

    leads = {system: find_lead(system) for system in systems}
    described_systems = sorted(systems, key=lambda system: not system.has_own_fits)
    if len(systems) > _MAX_DESCRIBED_SYSTEMS:
        described_systems = list(filter(report.has_figures, described_systems))[:_MAX_DESCRIBED_SYSTEMS]
        section.items.append(build_leaders_table(report, leads))
    for system in described_systems:
        omitted_keys = ["noise", "seed", *CELL_TITLE_KEYS, *(["protocol"] if len(protocols) == 1 else [])]
        finding = "no two models were ranked on the same data."
        if lead := leads[system]:
            finding = describe_lead(lead, report.format_label, len(system.cells))
        section.notes.append(f"On {format_title(system, omitted_keys)}: {finding}")
    if not all(map(report.has_figures, systems)):
        section.notes.append("The other published systems have tables only. Select one with system=NAME to draw it.")
    section.notes += _describe_model_versions(report)
    for system in systems:
        table = (build_standings_table if len(system.cells) > 1 else build_cell_table)(report, system)
        table.folded = system not in described_systems
        section.items.append(table)
    return section


def _format_names(names: list[str], noun: str) -> str:
    return format_list(names) if len(names) <= _MAX_LISTED_NAMES else format_count(len(names), noun)


def _format_key(key: str, values: list[Any]) -> str:
    texts = [format_selected_value(value) for value in values]
    return f"{key} ({', '.join(texts) if len(texts) <= _MAX_LISTED_NAMES else f'{texts[0]} to {texts[-1]}'})"


def _list_definitions(results: FitGroup, protocols: list[str]) -> dict[str, str]:
    definitions = {
        "Cell": "One setting of the data: a system, its friction, the noise level, the number of training trajectories "
        "and their sampling frequency. Errors are averaged only within a cell, unless a caption says otherwise.",
        "Resampling": "One random draw of a cell's training data. Every model gets the same draws.",
        "Protocol": "; ".join(["The recipe for the data and the score", *filter(None, map(_PROTOCOLS.get, protocols))])
        + ".",
        "Task 1": "Predict the system that was observed. MSE is the mean squared error of the predicted states.",
        "Task 2": "Predict the same system without its friction, from the same training data. A model that cannot "
        "separate friction uses its whole field.",
    }
    if SHOOTING_TRAINING in results.get_values("training"):
        definitions[SHOOTING_TRAINING] = (
            "Fitted to whole trajectories, with the true states as unknowns. The paper trains on finite differences or "
            "on short windows from noisy states, so compare the models themselves within one kind of training."
        )
    if any(results.get_values("bound")):
        definitions["Bound"] = (
            "A model that is given the true formula. It shows what the data allow, and is not ranked."
        )
    return definitions


def _describe_model_versions(report: ReportData) -> list[str]:
    """A hash does not show which version of an edited model is the current one."""
    edited_rows = (row for row in report.results.rows if row["version"] and report.get_finish_time(row))
    return [
        f"The code or defaults of {model} changed between fits, so its versions are listed separately. "
        f"The latest is {max(rows, key=report.get_finish_time)['label']}."
        for (model, _), rows in group_rows(edited_rows, lambda row: row["method"][:2]).items()
    ]


def build_own_fits_section(report: ReportData) -> Section:
    """The tables of the cells in which the user has fits, if the report also has published ones."""
    section = Section("own", "Your fits beside the published ones", "")
    if not report.is_mixed:
        return section
    for system in report.results.split_systems():
        cells = [cell for cell in system.split_cells() if cell.has_own_fits]
        section.notes += [
            f"No published fits have the data of {format_title(c)}." for c in cells if not c.has_published_fits
        ]
        if len(system.cells) > 1:  # otherwise the overview has the table
            section.items += [build_cell_table(report, cell, folded=len(cells) > _MAX_OPEN_TABLES) for cell in cells]
    section.text = (
        "If you made the same fit as a published one, yours is used. Published times are from other hardware."
    )
    return section


def build_traits_section(report: ReportData) -> Section:
    return Section("models", "Models (Table 1)", "", [build_traits_table(report)] if report.traits else [])


def build_cells_section(report: ReportData) -> Section:
    """The tables of the cells that no earlier section has."""
    systems = [system for system in report.results.split_systems() if len(system.cells) > 1]
    cells = [cell for system in systems for cell in system.split_cells() if not (report.is_mixed and cell.has_own_fits)]
    return Section("cells", "Cell by cell", "", [build_cell_table(report, cell, folded=True) for cell in cells])


def build_provenance_section(report: ReportData) -> Section:
    """The commands, commits, hardware, versions and settings stored with the fits."""
    names = ["command", "commit", "hardware", "versions"]
    run_counts: Counter[tuple[str, ...]] = Counter()
    settings = {}
    for row in report.results.rows:
        settings[get_method(row)] = (
            row["label"],
            row["settings_hash"],
            _format_detail(report.get_details(row).get("settings")),
        )
        for fit in row["fit_rows"]:
            details = report.records[fit["key"]].details
            source = "published" if fit["published"] else "own"
            run_counts[source, row["protocol"], *(_format_detail(details.get(name)) for name in names)] += 1
    runs = pd.DataFrame(
        [(*run, count) for run, count in run_counts.items()], columns=["source", "protocol", *names, "fits"]
    )
    # Six columns of long text would each be too narrow to read, so each run is a group of rows.
    run_text = pd.DataFrame(
        [(name.capitalize(), value) for run in run_counts for name, value in zip(names, run[2:], strict=True)],
        columns=["Detail", "Value"],
    )
    run_headings = [
        f"Run {index}: {format_count(count, f'{run[0]} fit')}, protocol {run[1]}"
        for index, (run, count) in enumerate(run_counts.items(), 1)
        for _ in names
    ]
    methods = pd.DataFrame(list(settings.values()), columns=["model", "hash", "settings"])
    runs_title, method_text = "Commands, commits, hardware and versions", methods.rename(columns=str.capitalize)
    tables = [
        Table("runs", runs_title, "As stored with each fit.", run_text, runs, True, 2, row_groups=run_headings),
        Table(
            "settings",
            "Each method's settings",
            "They are the same under every protocol.",
            method_text,
            methods,
            True,
            3,
        ),
    ]
    return Section("provenance", "How these results were made", "", [*tables])


def _format_detail(value: Any) -> str:
    return ", ".join(f"{key} {item}" for key, item in value.items()) if isinstance(value, dict) else str(value or "")
