"""Running a plan with a progress display, and printing its results."""

from contextlib import ExitStack

from ssgp_bench.benchmark.execution.cluster import Launch, LaunchError
from ssgp_bench.benchmark.execution.fit_runner import Outcome
from ssgp_bench.benchmark.execution.pool import Pool
from ssgp_bench.benchmark.execution.preparation import prepare_store
from ssgp_bench.benchmark.execution.processes import count_available_cores
from ssgp_bench.benchmark.planner import Fit, Plan
from ssgp_bench.benchmark.settings import BenchmarkSettings
from ssgp_bench.benchmark.store.records import RETRIED
from ssgp_bench.benchmark.store.results import get_cell_id, write_results
from ssgp_bench.configuration.composition import Command
from ssgp_bench.reporting.formatting import format_count
from ssgp_bench.reporting.terminal.progress import (
    ProgressDisplay,
    build_cell_table,
    create_console,
    format_fit_name,
    format_output_override,
    format_status_counts,
)
from ssgp_bench.tracking.backends.interface import TrackingError
from ssgp_bench.tracking.live_updates import LiveUpdater
from ssgp_bench.tracking.mlflow_store import redact_password, resolve_server_uri
lazy from ssgp_bench.benchmark.file_warnings import check_comparison
lazy from ssgp_bench.reporting.summary import build_fit_table
lazy from ssgp_bench.reporting.terminal.summary_tables import print_summary

MAX_LISTED_FAILURES = 20
_STEP_LABELS = {None: "done", "fit": "to fit", "score": "to rescore"}  # by `Fit.get_pending_step`


def list_plan(plan: Plan) -> int:
    """Print what `plan` would run, for `dry_run=true`, and return the exit code. Nothing is written."""
    console = create_console()
    fits = [(fit.row, _STEP_LABELS[fit.get_pending_step()]) for fit in plan.fits]
    labels = [label for _, label in fits]
    console.print(build_cell_table(fits, ["done", "to fit", *{"to rescore"} & set(labels)], "models to run"))
    for line in *plan.notes, f"{_format_plan_size(plan)}: {format_status_counts(labels)}. Nothing was run.":
        console.print(line, soft_wrap=True)
    return 0


def run_plan(plan: Plan, command: Command[BenchmarkSettings]) -> int:
    """Run the pending fits of `plan`, print the results, log them to MLflow, and return the exit code."""
    prepare_store(plan)
    return _SweepRunner(plan, command).run()


class _SweepRunner:
    """Runs one plan, and receives the progress of its worker pool or launcher."""

    def __init__(self, plan: Plan, command: Command[BenchmarkSettings]) -> None:
        self.plan = plan
        steps = [fit.get_pending_step() for fit in plan.fits]
        self.pending = [fit for fit, step in zip(plan.fits, steps, strict=True) if step]
        self.outcomes: list[tuple[Fit, Outcome]] = []
        self.display = ProgressDisplay(len(steps), steps.count(None))
        self.report_activity = self.display.show_activity
        self.executor: Pool | Launch
        if command.launcher != "basic" and self.pending:
            self.executor, location = Launch(command, plan, self.pending, self), f"through {command.launcher}"
        else:
            worker_count = min(plan.settings.jobs or count_available_cores(), len(self.pending))
            self.executor = Pool(self.pending, worker_count, self)
            location = f"on {format_count(worker_count, 'worker')}"
        for note in plan.notes:
            self.display.print_message(note, "yellow")
        counts = format_status_counts(_STEP_LABELS[step] for step in steps)
        state = f"{counts} {location}" if self.pending else "all done"
        self.display.print_message(f"{_format_plan_size(plan)}: {state}.")
        self.updater = LiveUpdater(plan, self.pending, self.display.print_message)

    def report_outcome(self, fit: Fit, outcome: Outcome) -> None:
        self.outcomes.append((fit, outcome))
        self.display.record_completion(fit.row, outcome.status, outcome.message)
        self.updater.record_progress(fit)

    def run(self) -> int:
        try:
            abort_reason = self._run_fits()
        except KeyboardInterrupt:
            return self._handle_interrupt()
        self.updater.request_stop()
        with ExitStack() as cleanup:  # these run in reverse order, even if stdout is closed or the disk is full
            cleanup.push(self._complete_tracking)
            cleanup.callback(self._write_table)
            self._print_results()
            if abort_reason:
                self.display.print_message(abort_reason, "red")
            return self._print_failures()

    def _run_fits(self) -> str | None:
        """Return the reason if the executor aborted."""
        try:
            with self.display.bar:
                self.executor.run()
        except LaunchError as error:
            return f"{error}\nAny jobs that are still queued continue, and store their results."
        except OSError as error:
            return str(error)
        return None

    def _handle_interrupt(self) -> int:
        self.updater.cancel()
        write_results(self.updater.index)
        cluster_note = " Jobs on a cluster continue until you cancel them." * isinstance(self.executor, Launch)
        progress = f"{self.display.completed_count} of {self.display.total_count} fits"
        self.display.print_message(f"Interrupted at {progress}.{cluster_note}", "yellow")
        self._print_failures()
        return 130

    def _print_results(self) -> None:
        keys = {fit.key for fit in self.plan.fits}
        records = [record for record in self.updater.index.read() if record.row["key"] in keys]
        print_summary(build_fit_table(records), create_console())
        if self.plan.settings.data:
            for warning in check_comparison(self.plan.fits):
                self.display.print_message(f"Warning: {warning}", "yellow")

    def _write_table(self) -> None:
        """Write `results.csv`, and print where the outputs are."""
        console, index = create_console(), self.updater.index
        write_results(index)
        server_uri, output_dir = resolve_server_uri(self.plan.settings.tracking_uri), self.plan.output_dir
        dashboard = redact_password(server_uri) if server_uri else format_output_override("ssgp-bench ui", output_dir)
        console.print(f"\nResults:   {index.results_path}", soft_wrap=True)
        console.print(f"Report:    {format_output_override('ssgp-bench report', output_dir)}", soft_wrap=True)
        console.print(f"Dashboard: {dashboard}", soft_wrap=True)
        for warning in *index.unreadable.values(), *index.notes:
            self.display.print_message(f"warning: {warning}", "yellow")

    def _print_failures(self) -> int:
        """Return the exit code."""
        failures = [(fit, outcome) for fit, outcome in self.outcomes if outcome.status in RETRIED]
        statuses = [outcome.status for _, outcome in self.outcomes]
        statuses += ["not run"] * (len(self.pending) - len(statuses))
        if set(statuses) - {"ok"}:
            self.display.print_message(f"In this run: {format_status_counts(statuses)}.")
        for fit, outcome in failures[:MAX_LISTED_FAILURES]:
            self.display.print_message(f"  {outcome.status}: {format_fit_name(fit.row)}: {outcome.message}", "red")
        if (unlisted_count := len(failures) - MAX_LISTED_FAILURES) > 0:
            self.display.print_message(f"  and {unlisted_count} more, which `ssgp-bench status` lists")
        if failures or "not run" in statuses:
            retry_command = "The same command without force=true" if self.plan.settings.force else "The same command"
            self.display.print_message(f"Finished fits are kept. {retry_command} runs the rest.")
            return 1
        return 0

    def _complete_tracking(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type is KeyboardInterrupt:
            return
        try:
            self.updater.complete()
        except TrackingError as error:
            self.display.print_message(f"warning: {error}. No fit is lost: the next run logs them.", "yellow")


def _format_plan_size(plan: Plan) -> str:
    cell_count = len({get_cell_id(fit.row) for fit in plan.fits})
    return f"{format_count(len(plan.fits), 'fit')} in {format_count(cell_count, 'cell')}"
