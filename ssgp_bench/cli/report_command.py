"""`ssgp-bench report`: figures and tables from an output directory, or an export of its results."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ssgp_bench.errors import InputError
lazy from ssgp_bench.benchmark.store import published
lazy from ssgp_bench.benchmark.store.manifests import read_manifests
lazy from ssgp_bench.benchmark.store.records import SKIPPED, Record
lazy from ssgp_bench.benchmark.store.results import RecordIndex, write_results
lazy from ssgp_bench.configuration.composition import compose_verb, prepare_output_directory
lazy from ssgp_bench.reporting.analysis import selection
lazy from ssgp_bench.reporting.analysis.report_data import ReportData
lazy from ssgp_bench.reporting.constrained.operator_runs import build_constrained_section
lazy from ssgp_bench.reporting.document import Section
lazy from ssgp_bench.reporting.formatting import format_count
lazy from ssgp_bench.reporting.html.outline import generate_sections, select_items
lazy from ssgp_bench.reporting.html.page import build_file_stem, write_report
lazy from ssgp_bench.reporting.html.rendering import render_figures
lazy from ssgp_bench.reporting.terminal.progress import create_console
lazy from ssgp_bench.reporting.terminal.summary_tables import print_results

HELP = """
Write <output_dir>/report/index.html, one self-contained page, with each figure
also as PDF and PNG and each table as CSV, Markdown and LaTeX. It trains nothing.

  ssgp-bench report                      your fits, also while a sweep runs
  ssgp-bench report published=true       the published results, and yours beside them
  ssgp-bench report published=true reference=mine own_cells=true only=cell
                                         one table of your model against them
  ssgp-bench report export=data/results  publish your fits to a directory; no page

  output_dir=outputs   the directory of the fits
  published=false      true for the results in the package, or an export's directory
  reference=null       the model that errors are divided by and tested against
  export=null          a directory to merge the fits into

These write to a subdirectory of report/ that is named after them:

  system, protocol, friction, noise, trajectories, freq, seed, budget, model
                       select fits by a value or a list, as in 'model=[mine,ssgp]'
  own_cells=false      true selects the cells in which you have a fit
  only=null            tables, figures, or kinds of file, as in 'only=[cell,paired]'
  against=null         the key on the horizontal axis; by default, the keys that vary
"""
_PUBLISHED_HINT = ", or draw the published results with published=true"
_MAX_LISTED_FILES = 12


@dataclass
class ReportSettings:
    output_dir: str = "outputs"
    published: bool | str = False
    reference: str | None = None
    export: str | None = None
    protocol: Any = None
    system: Any = None
    friction: Any = None
    noise: Any = None
    trajectories: Any = None
    freq: Any = None
    seed: Any = None
    budget: Any = None
    model: Any = None
    own_cells: bool = False
    only: Any = None
    against: str | None = None

    def get_lists(self, keys: Iterable[str]) -> dict[str, list[Any]]:
        """The values of those of `keys` that are set, each as a list."""
        values = {key: getattr(self, key) for key in keys}
        lists = {
            key: value if isinstance(value, list) else [value] for key, value in values.items() if value is not None
        }
        for key, items in lists.items():
            if not items or not all(isinstance(item, str | int | float) for item in items):
                raise InputError(f"{key} must be a value or a non-empty list of values; got {values[key]}")
        return lists


def main(argv: list[str]) -> int:
    for settings in compose_verb("report", ReportSettings, argv):
        output_directory = Path(settings.output_dir).expanduser().resolve()
        if settings.export is not None:
            _validate_export_settings(settings)
        if not (output_directory.is_dir() or settings.published):
            raise InputError(
                f"there is no output directory {output_directory}; name yours with output_dir=...{_PUBLISHED_HINT}"
            )
        if settings.export is None:
            _write_report(settings, output_directory)
        else:
            _export_results(output_directory, settings.export)
    return 0


def _validate_export_settings(settings: ReportSettings) -> None:
    for field in fields(settings):
        if field.name not in ("output_dir", "export") and getattr(settings, field.name) != field.default:
            raise InputError(f"export writes no page and exports every fit, so it does not take {field.name}")
    if str(settings.export).lower() in ("", "true", "false"):
        raise InputError("export must name a directory, as in export=data/results")


def _read_own_records(output_directory: Path) -> tuple[list[Record], list[str]]:
    """The records of the directory, and the errors of those that could not be read."""
    index = RecordIndex(output_directory)
    if records := index.read():
        with suppress(OSError):  # a read-only directory can still be exported
            records = write_results(index)
    _print_warnings(index.notes)
    return records, list(index.unreadable.values())


def _print_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        create_console(stderr=True).print(f"Warning: {message}", soft_wrap=True)


def _export_results(output_directory: Path, target: str) -> None:
    records, unreadable = _read_own_records(output_directory)
    if unreadable:
        raise InputError(f"{unreadable[0]}; run its command again, or delete it, before you export")
    if not records:
        raise InputError(f"there are no fits in {output_directory} to export")
    directory = prepare_output_directory(target)
    counts = published.export_results(records, output_directory, directory)
    byte_count = sum(path.stat().st_size for path in [*directory.glob("*.*"), *directory.glob("curves/*")])
    print(f"Added {format_count(counts.added, 'fit')} and replaced {counts.replaced:,}.")
    if counts.superseded:
        print(f"Left out {counts.superseded:,}: in their cells, another version of the same model and variant counts.")
    if dirty_count := sum(record.details.get("commit", "").endswith("-dirty") for record in records):
        print(
            f"Note: {format_count(dirty_count, 'fit')} came from code with uncommitted edits, as the provenance states."
        )
    print(f"{directory} holds {format_count(counts.total, 'fit')} in {byte_count / 1e6:.1f} MB.")


def _write_report(settings: ReportSettings, output_directory: Path) -> None:
    selected_values, kinds = settings.get_lists(selection.SELECTION_KEYS), settings.get_lists(["only"]).get("only")
    if settings.reference and "model" in selected_values:
        selected_values["model"] = list(dict.fromkeys([*selected_values["model"], settings.reference]))
    records, unreadable = _read_own_records(output_directory)
    report = _load_report_data(settings, records, output_directory, selected_values)
    constrained = (
        Section("constrained", "", "")
        if report and report.is_selection
        else build_constrained_section(output_directory)
    )
    if not (report or constrained.items):
        reason = unreadable[0] if unreadable else f"run ssgp-bench first{_PUBLISHED_HINT}"
        raise InputError(f"there are no results in {output_directory}; {reason}")

    sections: Iterable[Section] = [constrained]
    if report:
        planned_rows = [row for manifest in read_manifests(output_directory) for row in manifest.rows]
        planned_rows = [row for row in planned_rows if selection.matches_selection(row, selected_values)]
        sections = generate_sections(report, constrained, planned_rows, unreadable)
    if kinds:
        sections = select_items(sections, list(map(str, kinds)))
    directory = prepare_output_directory(output_directory / "report" / _get_subdirectory_name(settings))

    console = create_console()
    _print_warnings(f"left out: {reason}" for reason in unreadable)
    if report:
        own_cells = {row["cell"] for row in report.results.rows if row["published"] < row["fits"]}
        systems = filter(report.has_figures, report.results.split_systems())
        printed_cells = own_cells or {cell for system in systems for cell in system.cells}
        print_results(report.all_results.select_rows(lambda row: row["cell"] in printed_cells), console, report)
    with create_console(stderr=True).status("drawing the report", spinner="line"), TemporaryDirectory() as scratch:
        written = write_report(render_figures(sections, Path(scratch)), directory)
    _print_warnings(written.notes)
    files = [f"Its figures and tables are in {directory}."]
    if len(written.file_paths) <= _MAX_LISTED_FILES:
        files = [str(path) for path in written.file_paths]
    console.print("\n".join([f"\nReport: {written.page_path.as_uri()}", *files]), soft_wrap=True)


def _load_report_data(
    settings: ReportSettings, records: list[Record], output_directory: Path, selected_values: dict[str, list[Any]]
) -> ReportData | None:
    """The selected own and published records, or None if there are no records."""
    source = Path(settings.published).expanduser() if isinstance(settings.published, str) else published.DIRECTORY
    if settings.published:
        records = published.merge_with_published(records, published.read_records(source))
    if not records:
        return None
    records = selection.select_own_cells(records) if settings.own_cells else records
    records = selection.select_records(records, selected_values)
    if all(record.row["status"] == SKIPPED for record in records):
        raise InputError(f"every selected fit was skipped: {records[0].row['model']} {records[0].row['message']}")
    return ReportData(
        records,
        output_directory,
        source,
        reference=settings.reference,
        sweep_key=settings.against,
        is_selection=bool(selected_values or settings.own_cells),
        draws_all_systems=bool(settings.only or settings.system or settings.protocol),
    )


def _get_subdirectory_name(settings: ReportSettings) -> str:
    """Empty for the whole report. A part of it gets its own directory, so that neither replaces the other's files."""
    words = ["own_cells"] if settings.own_cells else []
    for key, values in settings.get_lists([*selection.SELECTION_KEYS, "only", "against"]).items():
        words += [key, *sorted(map(selection.format_selected_value, values))]
    return build_file_stem(" ".join(words))
