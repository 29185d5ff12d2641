"""`ssgp-bench status`: the fits that are done, failed and missing in an output directory."""

from dataclasses import dataclass
from pathlib import Path

from ssgp_bench.errors import InputError
lazy from ssgp_bench.benchmark.store.manifests import read_manifests
lazy from ssgp_bench.benchmark.store.records import FINISHED, RETRIED, SETTLED, SKIPPED
lazy from ssgp_bench.benchmark.store.results import RecordIndex, write_results
lazy from ssgp_bench.configuration.composition import compose_verb
lazy from ssgp_bench.reporting.terminal import progress

HELP = """
Show what is done, failed and missing in an output directory, and rebuild its results.csv from the records.

  ssgp-bench status
  ssgp-bench status output_dir=outputs

A fit is missing if a command run in that directory planned it and it has no record.
To check a command that has not run yet, give that command dry_run=true.
"""


@dataclass
class StatusSettings:
    """The keys of `ssgp-bench status`."""

    output_dir: str = "outputs"


def main(argv: list[str]) -> int:
    """Run the verb, and return its exit code."""
    for settings in compose_verb("status", StatusSettings, argv):
        _print_status(Path(settings.output_dir).expanduser().resolve())
    return 0


def _print_status(directory: Path) -> None:
    if not directory.is_dir():
        raise InputError(f"there is no output directory {directory}; name yours with output_dir=...")
    console, index, manifests = progress.create_console(), RecordIndex(directory), read_manifests(directory)
    stored_rows = {record.row["key"]: record.row for record in index.read()}
    absent_statuses = dict.fromkeys(index.unreadable, "unreadable")
    planned_rows = {row["key"]: row for manifest in manifests for row in manifest.rows}
    rows = {key: row | {"status": absent_statuses.get(key, "missing")} for key, row in planned_rows.items()}
    rows |= stored_rows
    lines = [f"unreadable: {reason}" for reason in index.unreadable.values()]
    if not rows:
        console.print(*lines, f"No fits in {directory} yet.", sep="\n", soft_wrap=True)
        return

    states = dict.fromkeys(FINISHED, "done") | dict.fromkeys(RETRIED, "failed")
    fits = [(row, states.get(row["status"], row["status"])) for row in rows.values()]
    columns = list(dict.fromkeys(["done", "failed", "missing", *(state for _, state in fits)]))
    console.print(progress.build_cell_table(fits, columns, "models not done"))
    lines.append(f"\n{directory}: {progress.format_status_counts(row['status'] for row in rows.values())}.")
    lines += dict.fromkeys(
        f"skipped: {row['model']} on {row['system']}: {row['message']}" for row, state in fits if state == SKIPPED
    )
    lines += [
        f"{row['status']}: {progress.format_fit_name(row)}: {row['message']}"
        for row, state in fits
        if state == "failed"
    ]
    for manifest in manifests:
        keys = {row["key"] for row in manifest.rows} - index.newer_keys
        if pending_count := sum(rows[key]["status"] not in SETTLED for key in keys):
            command = progress.format_output_override(manifest.command, directory)
            lines.append(f"{pending_count:,} of {len(manifest.rows):,} left for: {command}")
    try:
        write_results(index)
        lines += [f"warning: {note}" for note in index.notes]
    except OSError as error:  # a read-only directory still has a status
        lines.append(f"results.csv was not rebuilt: {error.strerror}")
    console.print(*lines, sep="\n", soft_wrap=True)
