"""The YAML files that name systems and models: the built-in ones, and those in a user's config directories."""

import importlib
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

lazy from omegaconf import OmegaConf
lazy from omegaconf.errors import OmegaConfBaseException
lazy from yaml import YAMLError

from ssgp_bench.configuration import model_settings
from ssgp_bench.errors import InputError
from ssgp_bench.storage.serialization import compute_digest
lazy from ssgp_bench.configuration.source_hashing import hash_user_sources

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has conf/ inside the package; a checkout has it beside the package.
ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
CONF = ROOT / "conf"

# Increment it when a change to code that the models share alters their fits, so that stored fits are recomputed.
NUMERICS_VERSION = 1

# Import paths of release 0.1, which record keys hash and users' YAML files may name, and the current paths.
_MOVED_TARGETS = {
    "ssgp_bench.models.dhnn.DHNN": "ssgp_bench.models.neural.dhnn.DHNN",
    "ssgp_bench.models.symoden.DissipativeSymODEN": "ssgp_bench.models.neural.symoden.DissipativeSymODEN",
    "ssgp_bench.models.hnn.HNN": "ssgp_bench.models.neural.hnn.HNN",
    "ssgp_bench.models.node.NODE": "ssgp_bench.models.neural.node.NODE",
    "ssgp_bench.models.oracle.Oracle": "ssgp_bench.models.oracle.Oracle",
    "ssgp_bench.models.rff.RFF": "ssgp_bench.models.variational.rff.RFF",
    "ssgp_bench.models.sindy.SINDy": "ssgp_bench.models.sindy.SINDy",
    "ssgp_bench.models.ssgp.SSGP": "ssgp_bench.models.variational.ssgp.SSGP",
    "ssgp_bench.models.ssgp_laplace.SSGPLaplace": "ssgp_bench.models.laplace.ssgp_laplace.SSGPLaplace",
    "ssgp_bench.models.symoden.SymODEN": "ssgp_bench.models.neural.symoden.SymODEN",
    "ssgp_bench.models.sympgpr.SympGPR": "ssgp_bench.models.sympgpr.SympGPR",
}

# A model file of release 0.1 does not state its class. These names could then only refer to built-in models.
_RELEASE_0_1_MODELS = frozenset(
    ["dhnn", "dsymoden", "hnn", "node", "oracle", "rff", "sindy", "ssgp", "ssgp_laplace", "symoden", "sympgpr"]
)


class ConfigOverrideWarning(UserWarning):
    """A user's config file is used instead of another file of the same name."""


def get_search_path(config_directories: Sequence[Path] = ()) -> list[Path]:
    """Return the config directories in order of precedence: those given, `./conf`, then the built-in one."""
    directories = [directory.resolve() for directory in (*config_directories, Path("conf")) if directory.is_dir()]
    return [*(directory for directory in dict.fromkeys(directories) if directory != CONF), CONF]


def list_config_files(group: str, config_directories: Sequence[Path] = ()) -> dict[str, Path]:
    """Return each name in a config group, with the file that takes precedence."""
    return {
        path.stem: path
        for directory in reversed(get_search_path(config_directories))
        for path in sorted((directory / group).glob("[!.]*.yaml"))
    }


def warn_if_overridden(group: str, name: str, config_directories: Sequence[Path] = ()) -> None:
    """Issue a `ConfigOverrideWarning` if the file of that name takes precedence over one with other content."""
    candidates = (directory / group / f"{name}.yaml" for directory in get_search_path(config_directories))
    paths = [path for path in candidates if path.is_file()]
    if hidden := next((path for path in paths[1:] if path.read_bytes() != paths[0].read_bytes()), None):
        description = f"the built-in {group} {name}" if hidden.is_relative_to(CONF) else hidden
        warnings.warn(f"{paths[0]} is used instead of {description}", ConfigOverrideWarning, stacklevel=1)


def read_config_file(group: str, name: str, config_directories: Sequence[Path] = ()) -> tuple[dict[str, Any], Path]:
    """Return the content and the path of one file of a config group."""
    paths = list_config_files(group, config_directories)
    if name not in paths:
        raise InputError(f"unknown {group} {name!r}; choose from {', '.join(paths)}")
    warn_if_overridden(group, name, config_directories)
    return _read_yaml(paths[name]), paths[name]


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        content: Any = OmegaConf.to_container(OmegaConf.load(path))
    except (YAMLError, OSError, UnicodeError, OmegaConfBaseException) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values")
    return content


@dataclass(frozen=True)
class ModelSpec:
    """A model's name, class and settings.

    Attributes:
        name: The stem of its YAML file.
        target: Its class, as `module.Class`.
        settings: The value of each setting.
        quick: The settings that `budget=quick` replaces.
        import_paths: The directories searched for a user's module, after `sys.path`.
    """

    name: str
    target: str
    settings: dict[str, Any]
    quick: dict[str, Any] = field(default_factory=dict)
    import_paths: tuple[str, ...] = ()

    @classmethod
    def from_name(cls, name: str, config_directories: Sequence[Path] = ()) -> ModelSpec:
        """Return the model of that name at its defaults. A user's file takes precedence over a built-in one."""
        return cls._from_content(*read_config_file("model", name, config_directories))._add_declared_defaults()

    @classmethod
    def from_built_in_name(cls, name: str) -> ModelSpec:
        """Return the built-in model of that name at its defaults, whatever the user's config directories hold."""
        return cls._from_file(CONF / "model" / f"{name}.yaml")

    @classmethod
    def from_saved_header(cls, header: Mapping[str, Any], config_directories: Sequence[Path] = ()) -> ModelSpec:
        """Return the model whose class wrote the `header` of a model file.

        `header["class"]` only selects among the config files. It is never imported, since the file may be untrusted.
        """
        name, saved_class = header["name"], header.get("class")
        if saved_class is None and name in _RELEASE_0_1_MODELS:
            return cls.from_built_in_name(name)
        if str(saved_class).startswith("ssgp_bench."):
            paths = sorted(CONF.glob("model/[!.]*.yaml"), key=lambda path: path.stem != name)
            for spec in map(cls._from_file, paths):
                if spec.target.rpartition(".")[2] == str(saved_class).rpartition(".")[2]:
                    return spec
        path = list_config_files("model", config_directories).get(name)
        if path is None or path.is_relative_to(CONF):
            raise InputError(
                f"unknown model {name!r}: it was saved from {saved_class or 'a class of your own'}; run where "
                f"conf/model/{name}.yaml defines it, give --config-dir, or pass the class to ssgp_bench.load"
            )
        return cls._from_file(path)._add_declared_defaults()

    @classmethod
    def _from_file(cls, path: Path) -> ModelSpec:
        return cls._from_content(_read_yaml(path), path)

    @classmethod
    def _from_content(cls, content: Mapping[str, Any], path: Path) -> ModelSpec:
        node = content.get(path.stem)
        if not isinstance(node, dict) or "." not in str(node.get("_target_", "")):
            raise InputError(f"{path} must have the key {path.stem!r}, and under it `_target_: module.Class`")
        if not isinstance(quick := node.get("_quick_", {}), dict):
            raise InputError(f"`_quick_` in {path} must hold settings and their values, not {quick!r}")
        settings = {key: value for key, value in node.items() if key not in ("_target_", "_quick_")}
        import_paths = () if path.is_relative_to(CONF) else tuple(map(str, path.parents[:3]))
        return cls(path.stem, node["_target_"], settings, quick, import_paths)

    def _add_declared_defaults(self) -> ModelSpec:
        if not self.import_paths:  # a built-in file lists every setting, so planning need not import its class
            return self
        model_class = self.load_class()
        model_settings.validate_settings(model_class, self.name, self.settings)
        defaults = model_settings.get_default_settings(model_class)
        return replace(self, settings=self.settings | _omit_keys(defaults, self.settings))

    @property
    def built_in(self) -> bool:
        """Whether the class belongs to this package."""
        return self.target.startswith("ssgp_bench.")

    @property
    def identity(self) -> str:
        """The string that identifies the class in record keys. Moving a built-in class does not change it."""
        if not self.built_in:
            return self.target
        class_name = self.target.rpartition(".")[2]
        return next((target for target in _MOVED_TARGETS if target.endswith(f".{class_name}")), class_name)

    def with_settings(self, changes: Mapping[str, Any]) -> ModelSpec:
        """Return a copy with `changes` validated and applied. The class is imported only if a value changes."""
        settings = dict(self.settings)
        for name, value in changes.items():
            if name not in settings:
                raise InputError(f"{self.name} has no setting {name!r}; its settings: {', '.join(settings) or 'none'}")
            # Release 0.1 hashed the items of a user's list in the type of the first, so lists are always converted.
            if repr(value) == repr(settings[name]) and not (self.import_paths and isinstance(value, list)):
                continue
            setting = model_settings.get_declared_settings(self.load_class()).get(name)
            setting = setting or model_settings.infer_setting(settings[name])
            settings[name] = model_settings.validate_setting(setting, self.name, name, value)
        return replace(self, settings=settings)

    def with_budget(self, budget: str) -> ModelSpec:
        """Return the model at `budget`, which is "full" or "quick"."""
        if budget not in ("full", "quick"):
            raise InputError(f"budget must be full or quick, not {budget!r}")
        return self.with_settings(self.quick) if budget == "quick" else self

    def load_class(self) -> Any:
        """Import and return the model's class."""
        module_name, _, class_name = _MOVED_TARGETS.get(self.target, self.target).rpartition(".")
        sys.path.extend(path for path in self.import_paths if path not in sys.path)
        try:
            model_class = getattr(importlib.import_module(module_name), class_name)
        except InputError:
            raise
        except Exception as error:  # a user's module can raise anything
            raise InputError(f"cannot import {self.target} for model {self.name}: {error!r}") from error
        if not (isinstance(model_class, type) and hasattr(model_class, "traits")):
            raise InputError(f"{self.target} must be a subclass of ssgp_bench.Model")
        return model_class

    def compute_fingerprint(self) -> str:
        """Return a hash of everything that determines a fit except its data, including a user's source files."""
        model_class = self.load_class()
        defaults = model_settings.get_default_settings(model_class)
        settings = _omit_keys(self.settings, (name for name in defaults if self.settings.get(name) == defaults[name]))
        sources = [] if self.built_in else hash_user_sources(model_class)
        return compute_digest([self.name, self.identity, settings, model_class.version, NUMERICS_VERSION, sources])


def _omit_keys(mapping: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    omitted = set(keys)
    return {key: value for key, value in mapping.items() if key not in omitted}
