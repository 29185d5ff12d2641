import hashlib
import sys
from pathlib import Path

import numpy as np
import pytest

import ssgp_bench
from ssgp_bench.configuration import model_settings
from ssgp_bench.configuration.registry import CONF, ConfigOverrideWarning, ModelSpec
from ssgp_bench.errors import InputError
from ssgp_bench.storage.serialization import compute_digest
from ssgp_bench.workflows.model_training import train_model

SOURCE = """
import numpy as np
from ssgp_bench import Model
from ssgp_bench.configuration.model_settings import Choice, Integer

class Custom(Model):
    declared_settings = frozendict(width=Integer(maximum=8), activation=Choice(("tanh", "relu"), default="tanh"))
    def train(self, data, validation, dissipative, rng): ...
    def field(self, x, friction): return -x
"""


@pytest.fixture
def create_spec(tmp_path, monkeypatch):
    """Return a function that writes a user's model and imports it afresh."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "conf" / "model").mkdir(parents=True)

    def write_model(name="custom", source=SOURCE):
        for module_name in [module_name for module_name in sys.modules if module_name.startswith("custom_")]:
            del sys.modules[module_name]
        sys.path_importer_cache.pop(str(tmp_path), None)
        Path("custom_model.py").write_text(source)
        Path(f"conf/model/{name}.yaml").write_text(f"{name}: {{_target_: custom_model.Custom, width: 4, ridge: 1}}")
        return ModelSpec.from_name(name)

    return write_model


def test_declared_and_undeclared_settings_are_validated(create_spec):
    spec = create_spec()
    settings = spec.with_settings({"width": np.float64(8), "ridge": -0.5}).settings
    assert repr(settings) == repr({"width": 8, "ridge": -0.5, "activation": "tanh"})
    for name, value, expected in [
        ("width", 9, "at most 8"),
        ("width", 0, "positive"),
        ("width", 1.5, "a whole number"),
        ("width", True, "a number"),
        ("activation", "gelu", "one of tanh, relu"),
        ("ridge", "high", "a number"),
    ]:
        with pytest.raises(InputError, match=f"model.custom.{name} must be {expected}"):
            spec.with_settings({name: value})


def test_single_file_model_with_a_new_default_setting_keeps_its_release_0_1_fingerprint(create_spec):
    spec = create_spec()
    sources = [hashlib.sha256(SOURCE.encode()).hexdigest()]
    expected = compute_digest(["custom", "custom_model.Custom", {"width": 4, "ridge": 1}, 1, 1, sources])
    assert spec.compute_fingerprint() == expected
    assert spec.with_settings({"activation": "relu"}).compute_fingerprint() != expected


@pytest.mark.parametrize(
    "statement",
    [
        "from custom_package import layers",
        "import custom_package.layers",
        "lazy from custom_package.layers import WIDTH",
        "def build():\n    from custom_package.layers import WIDTH",
        "import importlib; importlib.import_module('custom_package.layers')",
    ],
)
def test_fingerprint_covers_transitively_imported_user_files(create_spec, statement):
    (package := Path("custom_package")).mkdir()
    for name, source in {"layers": "from .sizes import WIDTH", "sizes": "WIDTH = 1", "unused": ""}.items():
        (package / f"{name}.py").write_text(source)
    spec = create_spec(source=f"{statement}\n{SOURCE}")
    fingerprint = spec.compute_fingerprint()
    (package / "unused.py").write_text("WIDTH = 2")
    assert spec.compute_fingerprint() == fingerprint
    (package / "sizes.py").write_text("WIDTH = 2")
    assert spec.compute_fingerprint() != fingerprint


def test_saved_model_opens_with_its_own_class_when_a_user_config_has_the_name_of_a_built_in(create_spec):
    with pytest.warns(ConfigOverrideWarning, match="built-in model hnn"):
        spec = create_spec("hnn")
    train_model(ssgp_bench.read_trajectories(CONF.parent / "data/examples/swing.csv"), spec).save("mine.npz")
    assert type(ssgp_bench.load("mine.npz").model) is spec.load_class()
    assert type(ssgp_bench.load(Path(__file__).parents[1] / "storage/v1/models/hnn.npz").model).__name__ == "HNN"


@pytest.mark.parametrize("name", sorted(path.stem for path in CONF.glob("model/*.yaml")))
def test_built_in_file_lists_declared_settings_in_canonical_form(name):
    spec = ModelSpec.from_built_in_name(name)
    model_class = spec.load_class()
    declared = model_settings.get_declared_settings(model_class)
    assert model_settings.get_default_settings(model_class).keys() <= spec.settings.keys() <= declared.keys()
    assert repr(model_settings.validate_settings(model_class, name, spec.settings)) == repr(spec.settings)
