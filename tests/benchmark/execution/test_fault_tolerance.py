"""Sweeps under signals, worker crashes, write errors and concurrent sweeps."""

import os
import resource
import signal
import subprocess


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


def test_each_failure_gets_its_status_and_other_fits_continue(cli_runner):
    sweep = [*cli_runner.toy, "resamplings=1", "-m", "model.toy.fault=raise,die,diverge,none"]
    result = cli_runner.run(*sweep)
    assert result.code == 1
    statuses = {row["variant"]: row["status"] for row in cli_runner.read_rows()}
    assert statuses == {"fault=raise": "failed", "fault=die": "failed", "fault=diverge": "diverged", "": "ok"}
    for reason in "RuntimeError: =bad [bold]luck (toy_model.py, line", "its worker was killed by signal 9":
        assert result.err.count(reason) == 2  # when it happens, and at the end
        assert reason in cli_runner.run("status").out
    assert "2 to fit, 2 done" in cli_runner.run(*sweep, "dry_run=true").out
    assert cli_runner.run(*sweep[:-1], "model.toy.fault=diverge").code == 0
    assert sorted(run.info.status for run in cli_runner.search_runs("fit")) == [*["FAILED"] * 3, "FINISHED"]


def test_timed_out_fit_is_terminated_and_retried(cli_runner):
    arguments = [*cli_runner.toy, "resamplings=1"]
    (cli_runner.directory / "hold.0").touch()
    assert cli_runner.run(*arguments, "time_limit=0.5").code == 1
    assert [row["status"] for row in cli_runner.read_rows()] == ["timeout"]
    assert not any(is_running(pid) for pid, _ in cli_runner.read_trainings())
    (cli_runner.directory / "hold.0").unlink()
    assert cli_runner.run(*arguments).code == 0
    assert [row["status"] for row in cli_runner.read_rows()] == ["ok"]
    cli_runner.assert_logged_once()


def test_failed_forced_refit_preserves_the_earlier_result(finished_runner, reference_runner):
    assert finished_runner.run(*finished_runner.toy, "force=true").code == 0
    assert len(finished_runner.read_trainings()) == 2
    (finished_runner.directory / "hold.0").touch()
    result = finished_runner.run(*finished_runner.toy, "force=true", "resamplings=1", "time_limit=0.5")
    assert result.code == 1
    assert "its earlier result is kept" in result.err
    assert finished_runner.read_results() == reference_runner.read_results()
    finished_runner.assert_logged_once()


def test_rerun_after_sigkill_and_sigint_reproduces_the_reference_results(bare_cli_runner, reference_runner):
    cli_runner = bare_cli_runner
    (cli_runner.directory / "hold.1").touch()
    process = cli_runner.start(*cli_runner.sweep)
    cli_runner.wait_until(lambda: list(cli_runner.outputs.glob("*mlflow.db*")))  # while the store is being created
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()

    blocked_count = len(cli_runner.read_trainings()) + 2  # one more fit ends, and the next is interrupted
    (cli_runner.directory / "hold.1").rename(cli_runner.directory / f"hold.{blocked_count - 1}")
    process = cli_runner.start(*cli_runner.sweep)
    cli_runner.wait_until(lambda: len(cli_runner.read_trainings()) >= blocked_count)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert process.wait() == 130
    assert "Traceback" not in process.log.read_text()
    row_count = len(cli_runner.read_rows())
    assert 1 <= row_count < 4
    cli_runner.wait_until(lambda: not any(is_running(pid) for pid, _ in cli_runner.read_trainings()))

    next(cli_runner.directory.glob("hold.*")).unlink()
    assert cli_runner.run(*cli_runner.sweep).code == 0
    assert len(cli_runner.read_trainings()) == blocked_count + 4 - row_count
    assert cli_runner.read_results() == reference_runner.read_results()
    cli_runner.assert_logged_once()
    assert not list(cli_runner.outputs.rglob("*.partial*"))


def test_concurrent_sweep_shares_fits_and_completes_those_of_a_killed_one(cli_runner, reference_runner):
    (cli_runner.directory / "hold.0").touch()
    first = cli_runner.start(*cli_runner.sweep)
    ((orphan, _),) = cli_runner.wait_until(cli_runner.read_trainings)
    second = cli_runner.start(*cli_runner.sweep, "jobs=2")
    cli_runner.wait_until(lambda: len(cli_runner.read_trainings()) == 3)
    first.kill()  # the parent alone
    cli_runner.wait_until(lambda: not is_running(orphan))
    (cli_runner.directory / "hold.0").unlink()
    assert second.wait() == 0
    assert len(cli_runner.read_trainings()) == 4 + 1
    assert {threads for _, threads in cli_runner.read_trainings()} == {1}
    assert cli_runner.read_results() == reference_runner.read_results()
    cli_runner.assert_logged_once()


def test_write_error_aborts_sweep_and_preserves_records(finished_runner, reference_runner):
    def limit_file_size():  # a write past this size fails, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    no_bytecode = {"PYTHONDONTWRITEBYTECODE": "1"}  # Python would leave a truncated .pyc
    process = finished_runner.start(
        *finished_runner.sweep, "force=true", preexec_fn=limit_file_size, env=os.environ | no_bytecode
    )
    assert process.wait() == 1
    assert "cannot write to" in process.log.read_text()
    assert "Traceback" not in process.log.read_text()
    assert len(finished_runner.read_trainings()) == 1
    assert not list(finished_runner.outputs.rglob("*.partial"))
    assert finished_runner.run(*finished_runner.sweep).code == 0
    assert finished_runner.read_rows() == reference_runner.read_rows()
    finished_runner.assert_logged_once()
