"""Preparing an output directory for a plan, before any fit starts."""

from ssgp_bench.benchmark.planner import Plan
from ssgp_bench.benchmark.store.manifests import Manifest
from ssgp_bench.benchmark.store.records import quarantine_if_damaged, read_intact_record
from ssgp_bench.benchmark.store.results import RecordIndex, write_results
from ssgp_bench.configuration.composition import prepare_output_directory


def prepare_store(plan: Plan) -> None:
    """Quarantine the plan's damaged records, append a note on each to `plan.notes`, and write its manifest.

    Raises:
        InputError: A record of the plan has a newer format or cannot be opened. Nothing was changed.
    """
    unreadable_paths = [fit.path for fit in plan.fits if fit.path.exists() and read_intact_record(fit.path) is None]
    prepare_output_directory(plan.output_dir / "records")
    if (plan.output_dir / "results.csv").exists():
        # A table without a checksum is recognised by comparison with the records, so this precedes any change to them.
        write_results(RecordIndex(plan.output_dir))
    for path in unreadable_paths:
        if new_path := quarantine_if_damaged(path):
            plan.notes.append(f"{path} is damaged: it was moved to {new_path.parent}, and its fit runs again")
    Manifest(plan.command, [fit.row for fit in plan.fits]).write(plan.output_dir)
