import itertools
import subprocess
import sys
from dataclasses import dataclass, field, fields

import pytest
import yaml

from ssgp_bench.benchmark.settings import BenchmarkSettings
from ssgp_bench.cli.benchmark_command import HELP
from ssgp_bench.configuration.composition import Command, compose_verb
from ssgp_bench.errors import InputError


def compose_settings(*argv):
    return [job.settings for job in Command("benchmark", BenchmarkSettings, argv).list_jobs()]


@pytest.mark.parametrize(
    ("argv", "reason"),
    [
        ("system=foo", "unknown system 'foo'; choose from double_pendulum, "),
        ("model=[toy,foo]", "unknown model 'foo'"),
        ("freq=0", "freq must be at least"),
        ("freq=fast", "freq: Value 'fast'"),
        ("friction=-1", "friction must be finite and not negative"),
        ("trajectories=5", "trajectories must be at least 6"),
        ("protocol=foo", "unknown protocol"),
        ("budget=tiny", "budget must be full or quick"),
        ("resamplings=0", "resamplings must be between"),
        ("jobs=0", "jobs must be at least 1"),
        ("time_limit=nan", "time_limit must be a positive"),
        ("frq=5", "did you mean freq?"),
        ("+frq=5", "did you mean freq?"),
        ("~freq", "freq cannot be removed"),
        ("freq=3,5", "needs -m"),
        ("-m freq=5,0", "freq must be at least"),
        ("-m seed=range(1000000000)", "between 1 and 10,000 points"),
        ("model.toy.rige=1", "toy has no setting 'rige'"),
        ("+model.toy.rige=1", "toy has no setting 'rige'"),
        ("model.toy._target_=os.system", "toy has no setting '_target_'"),
        ("model.hnn.steps=3", "hnn is not among the models chosen"),
        ("model=[toy", "cannot read 'model=[toy'"),
        ("system=[pendulum,duffing]", "system must be one name"),
        ("protocol=printed system.parameters.a=1", "set system.printed.parameters"),
        ("output_dir=toy_model.py/results", "cannot write to the output directory"),
        ("data=absent.csv", "absent.csv"),
        ("data=absent.csv freq=3", "freq describes simulated data"),
        ("columns.q=angle", "columns applies only to data="),
        ("--config-dir absent", "absent is not a directory"),
        ("--fast", "unrecognized arguments: --fast"),
        ("staus", "neither key=value nor a verb"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_trained(bare_cli_runner, argv, reason):
    result = bare_cli_runner.run("model=toy", *argv.split())
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert reason in result.err
    assert not bare_cli_runner.read_trainings()
    assert not list(bare_cli_runner.outputs.glob("*"))


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("system/mine.yaml", "hamiltonian: [", "not valid YAML"),
        ("system/mine.yaml", "- a list", "system/mine.yaml must hold keys and values"),
        ("system/mine.yaml", "hamiltonian: open(q) + p\nstarts: {radius: [1, 2]}", "system mine"),
    ],
)
def test_invalid_user_config_is_named(bare_cli_runner, name, content, reason):
    path = bare_cli_runner.directory / "conf" / name
    path.parent.mkdir()
    path.write_text(content)
    result = bare_cli_runner.run("model=toy", "system=mine")
    assert (result.code, len(result.err.splitlines())) == (2, 1)
    assert reason in result.err


@pytest.mark.parametrize("argv", ["--help", "friction=-1", "output_dir=toy_model.py"])
def test_help_and_input_errors_import_no_large_library(bare_cli_runner, argv):
    script = "import sys; from ssgp_bench.cli.entry_point import main; main(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, argv], capture_output=True, text=True).stdout.split()
    assert "ssgp_bench.cli.entry_point" in modules
    assert not {"torch", "numba", "pandas", "mlflow", "matplotlib", "sympy"} & set(modules)


def test_defaults(bare_cli_runner):
    (settings,) = compose_settings()
    assert (settings.friction, settings.trajectories, settings.freq, settings.protocol) == (0.05, 20, 5, "released")
    assert (settings.budget, settings.resamplings, settings.seed, settings.output_dir) == ("full", 5, 0, "outputs")
    assert " ".join(settings.model) == (
        "ssgp rff hnn dhnn node symoden dsymoden sympgpr "
        "ssgp_shooting rff_shooting dsymoden_shooting node_shooting ssgp_laplace oracle"
    )


def test_help_names_every_key():
    assert [key.name for key in fields(BenchmarkSettings) if f"{key.name}=" not in HELP] == []


def test_the_grid_has_the_papers_cells_with_5_hz_first(bare_cli_runner):
    jobs = Command("benchmark", BenchmarkSettings, ["-m", "experiment=paper_grid"]).list_jobs()
    cells = [(j.choices["system"], j.settings.friction, j.settings.trajectories, j.settings.freq) for j in jobs]
    grid = itertools.product(["duffing", "pendulum"], [0, 0.05], [10, 15, 20, 30, 50], [3, 5, 10])
    assert sorted(cells) == list(grid)
    assert {freq for *_, freq in cells[:20]} == {5}
    assert [job.settings for job in jobs[:20]] == compose_settings("experiment=paper_5hz")


def test_overrides_narrow_a_preset_and_may_surround_the_flag(bare_cli_runner):
    settings = compose_settings("experiment=paper_grid", "system=duffing", "-m", "trajectories=10", "friction=0")
    assert [(job.freq, job.trajectories, job.friction) for job in settings] == [(5, 10, 0), (3, 10, 0), (10, 10, 0)]


def test_model_settings_apply_only_to_its_jobs_in_a_sweep_over_models(bare_cli_runner):
    toy, hnn = compose_settings("-m", "model=toy,hnn", "model.hnn.steps=7")
    assert (list(toy.model), hnn.model["hnn"]["steps"]) == (["toy"], 7)


def test_hydra_flags(bare_cli_runner, monkeypatch):
    config = yaml.safe_load(bare_cli_runner.run("--cfg", "job", "model=toy", "freq=3").out)
    assert (config["freq"], config["model"]["toy"]["rounds"]) == (3, 10)
    info = bare_cli_runner.start("system=duffing", "--info", "defaults")  # a subprocess, since it reconfigures logging
    assert (info.wait(), "system/duffing" in info.log.read_text()) == (0, True)
    assert bare_cli_runner.run("--version").out.startswith("ssgp-bench ")
    for line, completion in ("ssgp-bench system=du", "system=duffing"), ("ssgp-bench ui por", "port="):
        monkeypatch.setenv("COMP_LINE", line)
        assert bare_cli_runner.run("-sc", "query=bash").out.split() == [completion]
    assert not bare_cli_runner.outputs.exists()


def test_hydra_node_resolves_in_a_directory_whose_name_looks_like_an_interpolation(bare_cli_runner, monkeypatch):
    monkeypatch.chdir(directory := bare_cli_runner.directory.rename(bare_cli_runner.directory.with_name("a${x}")))
    result = bare_cli_runner.run("model=toy", "--cfg", "hydra", "--resolve")
    node = yaml.safe_load(result.out)["hydra"]
    assert (result.code, node["runtime"]["cwd"]) == (0, str(directory))
    assert node["sweep"]["dir"].startswith("outputs/launches/2")


def test_user_config_takes_precedence_with_one_note(bare_cli_runner):
    (path := bare_cli_runner.directory / "conf" / "system" / "pendulum.yaml").parent.mkdir()
    path.write_text("hamiltonian: p**2/2 + q**2\nstarts: {radius: [1, 2]}\nnoise: 0.25\n")
    result = bare_cli_runner.run("model=toy", "-m", "freq=3,5", "dry_run=true")
    assert (result.code, result.err) == (0, f"note: {path} is used instead of the built-in system pendulum\n")
    assert "σ=0.25" in result.out
    assert bare_cli_runner.run("model=toy", "system=duffing", "dry_run=true").err == ""


def test_dotfiles_are_not_configs(bare_cli_runner):
    (bare_cli_runner.directory / "conf" / "model" / "._toy.yaml").write_bytes(b"\0\5\26\7\xff")
    assert "._toy" not in bare_cli_runner.run("model=absent").err
    assert [list(job.model) for job in compose_settings("-m", "model=glob(*toy)")] == [["toy"]]


@dataclass
class VerbSettings:
    data: str = "???"
    columns: dict[str, str] = field(default_factory=dict)
    system: str = "any"


@pytest.mark.parametrize("name", ["café (1).csv", "it's.csv", "a=b.csv", "2024", "back\\slash.csv"])
def test_file_names_need_no_quoting(bare_cli_runner, name):
    assert compose_verb("verb", VerbSettings, [f"data={name}", "columns.q=angle (rad)"]) == [
        VerbSettings(name, {"q": "angle (rad)"})
    ]


def test_verb_rejects_missing_and_unknown_keys(bare_cli_runner):
    with pytest.raises(InputError, match="give a value for data"):
        compose_verb("verb", VerbSettings, [])
    with pytest.raises(InputError, match="unknown key 'friction'"):
        compose_verb("verb", VerbSettings, ["data=a", "friction=0"])


def test_verb_without_a_config_file_has_no_config_groups(bare_cli_runner):
    assert compose_verb("verb", VerbSettings, ["data=a", "system=swing.csv"])[0].system == "swing.csv"
