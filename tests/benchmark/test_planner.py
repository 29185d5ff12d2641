import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.cells import write_decay

from ssgp_bench.benchmark.execution.fit_runner import run_fit
from ssgp_bench.errors import InputError


def write_system(name, content):
    path = Path("conf", "system", f"{name}.yaml")
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)


def edit_toy_model():
    with Path("toy_model.py").open("a") as source:
        source.write("# edited\n")


def test_settings_that_affect_a_fit_change_its_key(plan_toy_fit):
    changes = ["seed=0", "seed=1", "friction=0", "noise=0.2", "trajectories=10", "freq=3", "protocol=printed"]
    changes += ["system=duffing", "system.parameters.a=4", "+system.duration=5", "budget=quick", "model.toy.ridge=1"]
    assert len({plan_toy_fit(change).key for change in changes}) == len(changes)


def test_other_settings_leave_the_key_unchanged(plan_toy_fit):
    overrides = ["freq=5.0", "noise=0.1", "model.toy.rounds=10.0", "system.parameters.a=3.0", "jobs=7", "time_limit=30"]
    overrides += ["+system.duration=10", "resamplings=3", "output_dir=other"]
    assert plan_toy_fit(*overrides).row == plan_toy_fit().row
    assert plan_toy_fit("friction=-0.0").key == plan_toy_fit("friction=0").key


@pytest.mark.parametrize(
    ("argv", "variant", "rounds"),
    [
        ("", "", 10),
        ("model.toy.ridge=2 system.parameters.a=4", "system.parameters.a=4 ridge=2", 10),
        ("budget=quick", "budget=quick", 2),
        ("budget=quick model.toy.rounds=5", "budget=quick rounds=5", 5),
        ("budget=quick model.toy.rounds=10", "budget=quick rounds=10", 10),
        ("budget=quick model.toy={rounds:10}", "budget=quick rounds=10", 10),
    ],
)
def test_variant_lists_differences_and_explicit_settings_override_the_budget(plan_toy_fit, argv, variant, rounds):
    fit = plan_toy_fit(*argv.split())
    assert (fit.row["variant"], fit.method.spec.settings["rounds"]) == (variant, rounds)


def test_quick_budget_has_its_own_hash_at_equal_settings(plan_toy_fit):
    quick_fit = plan_toy_fit("budget=quick", "model.toy.rounds=10")
    assert quick_fit.row["settings_hash"] != plan_toy_fit().row["settings_hash"]


def test_setting_affects_only_its_model_and_fits_are_deduplicated(build_plans):
    (plan,) = build_plans("-m", "model=[toy,oracle]", "model.toy.ridge=1,2")
    assert [fit.row["model"] for fit in plan.fits] == ["toy", "oracle", "toy"]


def test_shared_key_applies_to_models_that_have_it_unless_overridden(build_plans):
    (plan,) = build_plans("model=[toy,ssgp,node]", "window=3", "model.node.window=2")
    assert [fit.row["variant"] for fit in plan.fits] == ["", "window=3", "window=2"]
    with pytest.raises(InputError, match="none of the models chosen has that setting"):
        build_plans("model=toy", "solver=dopri5")


def test_sweep_over_output_directories_gives_a_plan_for_each(build_plans):
    first, second = build_plans("-m", "model=toy", "output_dir=a,b")
    assert (first.output_dir.name, second.output_dir.name, first.fits[0].key) == ("a", "b", second.fits[0].key)


def test_ablation_compares_the_defaults_with_distinct_variants(build_plans):
    (plan,) = build_plans("experiment=laplace_ablation", "system=pendulum")
    default, *variants = (fit.row["variant"] for fit in plan.fits)
    assert {fit.row["model"] for fit in plan.fits} == {"ssgp_laplace"}
    assert (default, len(set(variants) - {""})) == ("", len(variants))
    assert "symmetry=false" in variants


def test_hamiltonian_gp_preset_has_the_published_cells(build_plans):
    (plan,) = build_plans("experiment=hamiltonian_gp", "model=toy")
    assert [(fit.row["freq"], fit.cell.system.duration) for fit in plan.fits] == [(8, 4), (6, 6), (4, 12)]
    cells = {tuple(fit.row[name] for name in ("protocol", "friction", "trajectories")) for fit in plan.fits}
    assert cells == {("hamiltonian_gp", 0, 8)}


def test_extended_systems_preset_plans_seven_cells_and_accepts_overrides(build_plans):
    (plan,) = build_plans("experiment=extended_systems", "model=toy", "trajectories=9")
    frictions = {fit.row["system"]: fit.row["friction"] for fit in plan.fits}
    assert (len(frictions), frictions["kepler"], frictions["mass_chain"]) == (7, 0, 0.05)
    assert {(fit.row["trajectories"], fit.row["variant"]) for fit in plan.fits} == {(9, "")}


def test_editing_a_class_system_or_data_file_changes_its_keys(plan_toy_fit):
    def get_keys():
        return np.array([plan_toy_fit(*argv).key for argv in ([], ["system=spring"], ["data=swing.csv"])])

    write_system("spring", "hamiltonian: p**2 + q**2\nstarts: {radius: [1, 2]}")
    write_decay("swing.csv")
    keys_before = get_keys()
    write_system("spring", "hamiltonian: p**2 + q**4\nstarts: {radius: [1, 2]}")
    write_decay("swing.csv", damping=0.2)
    keys_after = get_keys()
    assert list(keys_before == keys_after) == [True, False, False]
    edit_toy_model()
    assert not any(get_keys() == keys_after)


def test_class_edited_after_planning_is_not_stored_under_the_old_key(plan_toy_fit):
    fit = plan_toy_fit("trajectories=6", "freq=3", "model.toy.ridge=7")
    edit_toy_model()
    outcome = run_fit(fit, "fit", on_start=lambda: None)
    assert (outcome.status, outcome.message) == ("failed", "the code of toy has changed since this run began")


def test_config_dir_finds_a_model_outside_the_working_directory(plan_toy_fit, tmp_path, monkeypatch):
    expected_key = plan_toy_fit().key
    shutil.copytree(Path.cwd(), tmp_path / "elsewhere")
    monkeypatch.chdir(tmp_path)
    assert plan_toy_fit("--config-dir", "elsewhere/conf").key == expected_key


@pytest.mark.parametrize(("term", "message"), [("1e12*q**2", "stiff"), ("q**2*sin(exp(exp(50)))", "overflows")])
def test_unsimulable_system_is_one_error_before_any_fit(bare_cli_runner, term, message):
    write_system("bad", f"hamiltonian: p**2/2 + {term}\nstarts: {{radius: [0.5, 1]}}")
    result = bare_cli_runner.run("system=bad", "model=toy", "time_limit=60")
    assert (result.code, len(result.err.splitlines())) == (2, 1)
    assert message in result.err
