"""The tables that end a run. They fit 80 columns, and a large sweep gets standings instead of its cells."""

from collections.abc import Sequence
from functools import partial, reduce

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
lazy import pandas as pd

from ssgp_bench.reporting.analysis.comparisons import PairedErrors
from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.analysis.method_labels import (
    OTHER_TRAINING,
    PAPER_TRAINING,
    SHOOTING_TRAINING,
    Row,
    format_method_label,
)
from ssgp_bench.reporting.analysis.paper_results import SYSTEMS
from ssgp_bench.reporting.analysis.standings import find_lead, rank_methods, sort_by_rank
from ssgp_bench.reporting.analysis.varying_keys import parse_variant, remove_override
from ssgp_bench.reporting.formatting import (
    METRIC_NAMES,
    SIGNIFICANCE_MARK,
    ColumnFormatters,
    describe_lead,
    describe_ranking,
    describe_skipped_models,
    describe_standings,
    describe_unconverged_fits,
    format_columns,
    format_count,
    format_mean,
    format_number,
    format_ratio,
    format_superscript,
    get_standings_columns,
)
from ssgp_bench.reporting.group_titles import CELL_TITLE_KEYS, format_title, format_values, get_constant_values
from ssgp_bench.reporting.tables.table_builder import get_training_groups
from ssgp_bench.reporting.terminal.encoding import transliterate_text
lazy from ssgp_bench.reporting.analysis.report_data import ReportData

_MAX_TABLES = 12  # enough for the systems of experiment=extended_systems
_MAX_CELL_TABLES = 6  # more cells than this are summarised by system
_MIN_NAME_WIDTH = len("dsymoden_shooting")
_GROUP_HEADINGS = {SHOOTING_TRAINING: "by shooting:", PAPER_TRAINING: "as in the paper:", OTHER_TRAINING: "other:"}


def print_summary(frame: pd.DataFrame, console: Console) -> None:
    """Print mean ± standard error for each cell of a table of fits; for many cells, the standings of each system."""
    if not frame.empty:
        print_results(FitGroup.from_fits(frame), console)


def print_results(results: FitGroup, console: Console, report: ReportData | None = None) -> None:
    """`print_summary` for summarised fits. The table of a cell has ratios to the reference of `report`, if any."""
    groups = results.split_systems()
    if len(results.cells) <= _MAX_CELL_TABLES:
        groups = [cell for system in groups for cell in system.split_cells()]
    previous_legend = ""
    for group in groups[:_MAX_TABLES]:
        console.print(Text(f"\n{format_title(group, CELL_TITLE_KEYS)}", style="bold"))
        if (fitted := group.select_rows(lambda row: row["fits"])).rows:
            reference = report.find_reference(fitted) if report else None
            previous_legend = _print_group(fitted, console, reference, previous_legend)
        for clause in describe_skipped_models(group.rows, "model"):
            console.print(Text(f"{clause[0].upper()}{clause[1:]}."))
    if any(len(group.cells) > 1 for group in groups) or len(groups) > _MAX_TABLES:
        hidden_count = sum(len(group.cells) for group in groups[_MAX_TABLES:])
        hidden = f"{format_count(hidden_count, 'more cell')} not shown. " if hidden_count else ""
        console.print(Text(f"\n{hidden}The page of `ssgp-bench report` has each cell's mean ± standard error."))


def _print_group(group: FitGroup, console: Console, reference: Row | None, previous_legend: str) -> str:
    """Print one table, and its legend unless that equals `previous_legend`. Return the legend."""
    variants = group.select_rows(lambda row: not row["bound"]).get_values("variant")
    common_variant = variants[0] if variants else ""  # the overrides that all rows have are stated once, in the title
    for key, value in parse_variant(common_variant).items():
        if any(parse_variant(variant).get(key) != value for variant in variants):
            common_variant = remove_override(common_variant, key)

    def format_label(row: Row) -> str:
        variant = reduce(remove_override, parse_variant(common_variant), row["variant"])
        return format_method_label(row["model"], row["bound"], variant, row["version"])

    if len(group.cells) == 1:
        rows, columns = sort_by_rank(group.rows), _get_cell_columns(group, reference)
        title = format_values(
            {key: value for key, value in get_constant_values(group).items() if key in CELL_TITLE_KEYS}
        )
        legend = [
            describe_ranking(rows),
            f"{SIGNIFICANCE_MARK} Differs significantly from the reference." if reference else "",
        ]
    else:
        rows, columns = sort_by_rank(rank_methods(group)), get_standings_columns(group.first_row["error_metric"])
        title, legend = (
            format_count(len(group.cells), "cell"),
            [describe_standings(rows, group.first_row["error_metric"])],
        )
    texts = format_columns(rows, columns)
    legend += [
        "Task 2 is the system without its friction." if any(header.startswith("Task 2") for header in texts) else "",
        "Rows are grouped by training." if get_training_groups(rows) else "",
        "A bound is given the true formula, and is not ranked." if any(row["bound"] for row in rows) else "",
        "* Includes published fits." if group.has_published_fits else "",
        describe_unconverged_fits(rows, format_label),
    ]
    console.print(Text(", ".join(filter(None, [title, common_variant])), style="bold"))
    _print_table(rows, [format_label(row) for row in rows], texts, console)
    if (legend_text := " ".join(filter(None, legend))) != previous_legend:
        console.print(Text(legend_text, style="dim"))
    if lead := find_lead(group):
        console.print(Text(describe_lead(lead, format_label, len(group.cells))))
    return legend_text


def _get_cell_columns(cell: FitGroup, reference: Row | None) -> ColumnFormatters:
    first_row = cell.first_row
    means = {"Task 2 MSE": "mse_task2", "friction": "friction_estimate"}
    if first_row["friction"] == 0:
        means = {"cum. energy error": "cumulative_energy_error"}
    if first_row["system"] not in SYSTEMS:  # chaos saturates the MSE
        means["valid time"] = "valid_time"
    ratios = {}
    if reference:
        comparisons = PairedErrors.from_rows(cell.rows).compare_with(reference["method"])
        ratios = {f"÷ {reference['model']}": lambda row: format_ratio(comparisons.get(row["method"]))}
    return {
        METRIC_NAMES[first_row["error_metric"]]: partial(format_mean, metric="error", separator="\n"),
        "median": lambda row: format_number(row["error_median"], 2),
        **ratios,
        **{header: partial(format_mean, metric=metric, separator="\n") for header, metric in means.items()},
        "CPU s": lambda row: format_number(row["fit_seconds_mean"], 2),
    }


def _print_table(rows: Sequence[Row], labels: list[str], texts: dict[str, list[str]], console: Console) -> None:
    convert = partial(transliterate_text, encoding=console.encoding)
    texts = {convert(header): [convert(text) for text in column] for header, column in texts.items()}
    widths = {
        header: max(len(line) for text in (header, *column) for line in text.splitlines())
        for header, column in texts.items()
    }
    names, footnotes = _shorten_labels(rows, labels, console.width - sum(widths.values()) - len(widths))
    headings = [_GROUP_HEADINGS.get(category, "") for category in get_training_groups(rows)] or [""] * len(rows)
    available_width = console.width - min(_MIN_NAME_WIDTH, max(map(len, [*names, *headings])))
    for headers in _split_columns(widths, available_width):
        has_padding = sum(widths[header] + 2 for header in headers) <= console.width - max(
            map(len, [*names, *headings])
        )
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, int(has_padding), 0, 0))
        table.add_column("model", overflow="fold")
        for header in headers:
            table.add_column(Text(header), justify="right", no_wrap=True)
        for index, row in enumerate(rows):
            if headings[index] and headings[index] not in headings[:index]:
                table.add_row(Text(headings[index]), style="dim italic")
            style = "dim" if row["bound"] else "bold" if row["rank"] == 1 else None
            table.add_row(Text(convert(names[index])), *(Text(texts[header][index]) for header in headers), style=style)
        console.print(table)
    for footnote in footnotes:
        console.print(Text(footnote))


def _shorten_labels(rows: Sequence[Row], labels: list[str], max_width: int) -> tuple[list[str], list[str]]:
    """Each row's name, and footnotes with the labels that are longer than `max_width`."""
    names: list[str] = []
    footnotes: list[str] = []
    for row, label in zip(rows, labels, strict=True):
        asterisk = "*" if row["published"] else ""
        if len(label + asterisk) > max(max_width, _MIN_NAME_WIDTH) and label != row["model"]:
            mark = format_superscript(len(footnotes) + 1)
            footnotes.append(f"{mark} {label}")
            label = row["model"] + mark
        names.append(label + asterisk)
    return names, footnotes


def _split_columns(widths: dict[str, int], available_width: int) -> list[list[str]]:
    """The headers of each table. A number is never cut or wrapped, so columns that do not fit start another table."""
    blocks: list[list[str]] = []
    remaining_width = 0
    for header, width in widths.items():
        if width + 1 > remaining_width:
            blocks.append([])
            remaining_width = available_width
        blocks[-1].append(header)
        remaining_width -= width + 1
    return blocks
