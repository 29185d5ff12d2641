"""`ssgp-bench` without a verb: plan the fits, run those not yet done, and show the results."""

from ssgp_bench.benchmark.execution.processes import limit_to_one_thread
lazy from ssgp_bench.benchmark.planner import make_plans
lazy from ssgp_bench.benchmark.settings import BenchmarkSettings
lazy from ssgp_bench.cli.sweep import list_plan, run_plan
lazy from ssgp_bench.configuration.composition import Command

HELP = """
Learn Hamiltonian dynamics from few, noisy trajectories, and compare the methods that do.

  ssgp-bench [key=value ...]        train the models on one cell, and print their errors
  ssgp-bench -m key=a,b ...         sweep over any keys; finished fits are skipped
  ssgp-bench status                 what is done, failed and missing
  ssgp-bench report                 write the figures and tables as one HTML page
  ssgp-bench ui                     open the MLflow dashboard
  ssgp-bench fit data=swing.csv     fit one model to your own recording
  ssgp-bench predict ...            forecast from a saved model
  ssgp-bench constrain ...          fit a GP that obeys linear differential equations

Each verb has its own --help.

Examples:
  ssgp-bench budget=quick
  ssgp-bench system=duffing freq=10 'model=[ssgp,hnn]' model.hnn.steps=500
  ssgp-bench -m experiment=paper_grid dry_run=true
  ssgp-bench data=swing.csv columns.q=angle

Keys, with their defaults:
  system=pendulum      or duffing, double_pendulum, henon_heiles, or your own in ./conf/system/
  protocol=released    the data of the authors' program; printed: those of the paper's text
  friction=0.05  trajectories=20  freq=5  noise=<the protocol's standard deviation>
  data=<none>          your own recordings in place of these: a file, directory, glob or list;
                       with test_data=<a held-out part>, columns={} and dissipative=true
  model=<all>          ssgp, rff, hnn, dhnn, node, symoden, dsymoden, sympgpr, ssgp_laplace, oracle,
                       ssgp_shooting, rff_shooting, dsymoden_shooting, node_shooting;
                       also delan, sindy, or your own in ./conf/model/. Settings: model.<name>.<setting>=...
  solver=, window=     set that setting in every model that has it
  experiment=<none>    a preset: paper_grid, paper_5hz, extended_systems, hamiltonian_gp, laplace_ablation
  budget=full          or quick
  resamplings=5  seed=0
  jobs=<all cores>     time_limit=1800 (seconds per fit, its data included)
  force=false          refit what is finished
  dry_run=false        list what would run
  output_dir=outputs   tracking_uri=<output_dir>/mlflow.db
  hydra/launcher=slurm to run a sweep on a cluster

Flags:
  --cfg job            print the settings, those of each model included
  --config-dir DIR     look for systems, models and experiments there too
  --version, --info, --hydra-help (which has tab completion)

Exit code: 0 done, 1 some fits have no result, 2 bad input, 130 interrupted.
"""


def main(argv: list[str]) -> int:
    """Run the command, and return its exit code."""
    limit_to_one_thread()  # before NumPy is imported, since the workers use all cores
    command = Command("benchmark", BenchmarkSettings, argv)
    plans = make_plans(command)
    return max([list_plan(plan) if plan.settings.dry_run else run_plan(plan, command) for plan in plans])
