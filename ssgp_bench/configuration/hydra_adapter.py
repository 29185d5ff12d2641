"""Every use of Hydra's private API, so that upgrading Hydra concerns this file alone."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf, flag_override


def create_argument_parser() -> argparse.ArgumentParser:
    """Return the parser of Hydra's command-line flags."""
    return get_args_parser()


def expand_sweep(overrides: list[Override]) -> list[list[str]]:
    """Return the overrides of each point of a sweep, as Hydra's basic sweeper enumerates them."""
    return BasicSweeper.split_arguments(overrides, None)[0]


def escape_interpolation(text: str) -> str:
    """Return the config value that OmegaConf resolves to the literal `text`."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


class Composer:
    """Composes the primary config `config_name` from `search_path`, in which earlier directories take precedence."""

    def __init__(self, config_name: str, search_path: Sequence[Path]) -> None:
        version.setbase("1.3")
        hydra_search_path = create_config_search_path(None)
        for directory in search_path:
            hydra_search_path.prepend("main", f"file://{directory}", anchor=SearchPathQuery(provider="schema"))
        self._config_name = config_name
        self._loader = _ConfigLoader(hydra_search_path)
        self._hydra = _Application("ssgp-bench", self._loader)
        GlobalHydra.instance().clear()
        GlobalHydra.instance().initialize(self._hydra)

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Return the config, including the `hydra` node. Overrides that sweep are ignored."""
        return self._hydra.compose_config(self._config_name, list(overrides), RunMode.MULTIRUN)

    def has_group(self, name: str) -> bool:
        """Return whether `name` is a config group."""
        return self._loader.repository.group_exists(name)

    def apply_overrides(self, overrides: list[Override], config: DictConfig) -> None:
        """Apply overrides of values to `config` in place, without composing it again."""
        self._loader._apply_overrides_to_config(overrides, config)

    def print_requested_info(self, arguments: argparse.Namespace, overrides: list[str]) -> bool:
        """Handle the flags with which Hydra prints and runs nothing. Return whether one was given."""
        if arguments.hydra_help:
            self._hydra.hydra_help(self._config_name, get_args_parser(), arguments)
        elif arguments.cfg:
            self._hydra.resolves_hydra_node = arguments.resolve and arguments.cfg == "hydra"
            resolves_all = arguments.resolve and not self._hydra.resolves_hydra_node
            self._hydra.show_cfg(self._config_name, overrides, arguments.cfg, arguments.package, resolves_all)
        elif arguments.info:
            self._hydra.show_info(arguments.info, self._config_name, overrides)
        elif arguments.shell_completion:
            self._hydra.shell_completion(self._config_name, overrides)
        else:
            return False
        return True

    def create_launcher(self, config: DictConfig, task: Callable[[Any], Any]) -> Launcher:
        """Return the launcher that `config` selects, set up to run `task`."""
        # Hydra's `instantiate` resolves each value twice, which fails on a path that contains `${`.
        parameters = {str(key): value for key, value in config.hydra.launcher.items()}
        launcher = get_class(parameters.pop("_target_"))(**parameters)
        launcher.setup(hydra_context=HydraContext(self._loader, Callbacks(config)), task_function=task, config=config)
        return launcher


class _ConfigLoader(ConfigLoaderImpl):
    def get_group_options(self, *args: Any, **kwargs: Any) -> list[str]:
        """Omit dotfiles, such as the `._name.yaml` that macOS creates on other file systems."""
        return [name for name in super().get_group_options(*args, **kwargs) if not name.startswith(".")]

    def load_configuration(self, *args: Any, **kwargs: Any) -> DictConfig:
        """Escape the paths that Hydra stores in the config."""
        config = super().load_configuration(*args, **kwargs)
        runtime = config.hydra.runtime
        with flag_override(config.hydra, "readonly", False):
            runtime.cwd = escape_interpolation(str(Path.cwd()))
            for source in runtime.config_sources:
                source.path = escape_interpolation(source._get_node("path")._value())
        return config


class _Application(Hydra):
    resolves_hydra_node = False

    def get_sanitized_cfg(self, cfg: DictConfig, cfg_type: str) -> DictConfig:
        """Resolve the `hydra` node before Hydra removes the job's keys, to which `hydra.sweep.dir` refers."""
        if self.resolves_hydra_node:
            OmegaConf.resolve(cfg.hydra)
        return super().get_sanitized_cfg(cfg, cfg_type)
