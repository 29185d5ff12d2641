import pickle
import shutil
from types import SimpleNamespace

import pytest

from ssgp_bench.benchmark.execution import cluster, processes
from ssgp_bench.benchmark.planner import make_plans
from ssgp_bench.benchmark.settings import BenchmarkSettings
from ssgp_bench.configuration.composition import Command

pytest.importorskip("hydra_plugins.hydra_submitit_launcher", reason="needs the extra `slurm`")


def test_submitit_runs_unfinished_cells_under_resolved_paths(finished_runner, reference_runner, monkeypatch):
    runner = finished_runner
    (runner.outputs / "records" / f"{runner.read_rows()[-1]['key']}.npz").unlink()
    runner.directory = runner.directory.rename(runner.directory.with_name("a${x}"))
    runner.outputs = shutil.move(runner.directory / "outputs", runner.directory / "o")
    monkeypatch.setenv("HOME", str(runner.directory))
    result = runner.run(*runner.sweep, "hydra/launcher=submitit_local", "output_dir=~/o")
    assert result.code == 0, result.err
    assert len(list(runner.outputs.glob("launches/*/.submitit/*/*_result.pkl"))) == len(runner.read_trainings()) == 1
    assert not (runner.directory / "~").exists()
    assert runner.read_results() == reference_runner.read_results()
    runner.assert_logged_once()


def test_slurm_tasks_get_only_their_own_fits_in_arrays_of_limited_size(bare_cli_runner, monkeypatch):
    arguments = [*bare_cli_runner.toy, "-m", "seed=range(5)", "hydra/launcher=slurm", "hydra.launcher.partition=short"]
    command = Command("benchmark", BenchmarkSettings, arguments)
    (plan,) = make_plans(command)
    submissions = {}

    def record_submission(launcher, overrides, first_index):
        submissions[first_index] = len(overrides)
        assert launcher.params["partition"] == "short"
        assert not any(fit.key.encode() in pickle.dumps(launcher.task_function) for fit in plan.fits)
        return []

    monkeypatch.setattr(cluster, "MAX_ARRAY_SIZE", 2)
    launch = cluster.Launch(command, plan, plan.fits, SimpleNamespace(report_activity=lambda *_: None))
    monkeypatch.setattr(type(launch._launcher), "launch", record_submission)
    launch.run()
    assert submissions == {0: 2, 2: 2, 4: 1}
    task_fits = [pickle.loads(path.read_bytes()) for path in sorted(plan.output_dir.glob("launches/*/fits-*/*"))]
    assert [[fit.row["seed"] for fit in fits] for fits in task_fits] == [[seed, seed] for seed in range(5)]


@pytest.mark.parametrize(("allocation", "expected"), [("3", 3), ("128", 64), ("", 64)])
def test_core_count_respects_the_slurm_allocation(monkeypatch, allocation, expected):
    monkeypatch.setattr(processes, "cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", allocation)
    assert processes.count_available_cores() == expected
