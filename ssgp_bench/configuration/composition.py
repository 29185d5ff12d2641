"""Composing typed settings from a command line with Hydra.

`@hydra.main` would run each job of a sweep separately and end in a traceback on bad input, so this module calls
Hydra's argument parser, composer and sweep expansion itself.
"""

import copy
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, cast

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from ssgp_bench.configuration import override_parser, registry
from ssgp_bench.configuration.hydra_adapter import Composer
from ssgp_bench.errors import InputError


@dataclass(frozen=True)
class Job[Schema]:
    """One point of a sweep, or the only job of a command.

    Attributes:
        settings: The composed and validated settings.
        overrides: The overrides that reproduce this job.
        choices: The option selected in each config group.
        keys_set: The dotted keys that `overrides` assign.
    """

    settings: Schema
    overrides: list[str]
    choices: dict[str, Any]
    keys_set: list[str]


class Command[Schema]:
    """The arguments `argv` of one verb, over the built-in `conf/<name>.yaml` if it exists, over the dataclass `schema`.

    Raises `SystemExit` after handling a flag such as `--cfg`, with which Hydra only prints.
    """

    def __init__(self, name: str, schema: type[Schema], argv: Sequence[str]) -> None:
        self._schema = schema
        self._field_types = {field.name: str(field.type) for field in fields(cast(Any, schema))}
        has_groups = (registry.CONF / f"{name}.yaml").is_file()
        self._arguments = override_parser.parse_arguments(argv)
        self._base_configs: dict[tuple[str, ...], tuple[DictConfig, DictConfig]] = {}
        self.config_dirs = parse_config_directories(argv)
        # A verb without a config file has no config groups: for `report`, `system` and `model` are plain keys.
        search_path = registry.get_search_path(self.config_dirs) if has_groups else []
        self.composer = Composer(_register_primary_config(name, schema), search_path)
        self.overrides: list[str] = self._arguments.overrides
        if not self._arguments.shell_completion:
            self.overrides = [self._allow_new_key(override_parser.quote_if_needed(text)) for text in self.overrides]
        with self._translate_errors():
            if self.composer.print_requested_info(self._arguments, self.overrides):
                raise SystemExit(0)

    @property
    def launcher(self) -> str:
        """The option selected for `hydra/launcher`."""
        config = self._compose_base(override_parser.parse_overrides(self.overrides))[0]
        return config.hydra.runtime.choices["hydra/launcher"]

    @property
    def flags(self) -> list[str]:
        """The flags that, with `overrides`, repeat this command."""
        return ["-m"] * self._arguments.multirun + [f"--config-dir={directory}" for directory in self.config_dirs]

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        """Return the config, including the `hydra` node. Overrides that sweep are ignored."""
        with self._translate_errors():
            return self.composer.compose(overrides)

    def list_jobs(self) -> list[Job[Schema]]:
        """Return one job, or with `-m` one for each point of the sweep."""
        with self._translate_errors():
            jobs = list(self._expand_jobs(self.overrides, None))
        assigned_keys = {key for job in jobs for key in job.keys_set}
        for override in override_parser.parse_overrides(self.overrides):
            if _get_model_name(override) and assigned_keys.isdisjoint(_get_assigned_keys(override)):
                raise self._make_unknown_key_error(override.key_or_group)
        return jobs

    def _expand_jobs(self, overrides: list[str], expanded_preset: Any) -> Iterator[Job[Schema]]:
        """`expanded_preset` is the preset sweep of which `overrides` is one point, or None at the top level."""
        parsed = override_parser.parse_overrides(overrides)
        node = self._compose_base(parsed)[0].hydra
        preset = dict(node.sweeper.get("params") or {})
        if preset == expanded_preset or not (self._arguments.multirun or node.mode == RunMode.MULTIRUN or preset):
            yield self._build_job(parsed)
            return
        if not node.sweeper._target_.endswith(".BasicSweeper"):
            raise InputError("only Hydra's basic sweeper is supported")
        preset_overrides = [f"{key}={values}" for key, values in preset.items()]
        for point in override_parser.list_sweep_points(preset_overrides + overrides):
            yield from self._expand_jobs(point, preset)  # a point may select a preset, which has its own sweep

    def _compose_base(self, overrides: Sequence[Override]) -> tuple[DictConfig, DictConfig]:
        """Return the config under the overrides that select files, with and without the `hydra` node.

        Composing takes 0.1 s, so the points of a sweep that differ only in values share the result.
        """
        selections = tuple(str(override.input_line) for override in overrides if self._selects_file(override))
        if selections not in self._base_configs:
            full_config = self.compose(selections)
            with open_dict(job_config := copy.deepcopy(full_config)):
                del job_config["hydra"]
            self._base_configs[selections] = full_config, job_config
            for group, option in full_config.hydra.runtime.choices.items():
                if OmegaConf.is_list(job_config.get(group, None)):
                    raise InputError(f"{group}/{option}.yaml must hold keys and values, not a list")
                registry.warn_if_overridden(group, str(option), self.config_dirs)
        return self._base_configs[selections]

    def _selects_file(self, override: Override) -> bool:
        is_group = self.composer.has_group(override.key_or_group)
        return override.is_hydra_override() or (is_group and not isinstance(override.value(), dict))

    def _build_job(self, overrides: list[Override]) -> Job[Schema]:
        for override in overrides:
            if override.is_sweep_override():
                raise InputError(f"{override.input_line} needs -m to sweep over its values, or [ ] to make a list")
        full_config, config = self._compose_base(overrides)
        config = copy.deepcopy(config)
        # In a sweep over models, a model's settings apply only to the jobs that run it.
        model_names = list(config.get("model") or ())
        overrides = [override for override in overrides if _get_model_name(override) in (None, *model_names)]
        for name in set(map(_get_model_name, overrides)) - {None}:
            # The class may declare settings that its YAML file omits, so `ModelSpec` validates the keys.
            if isinstance(config.model[name], DictConfig):
                OmegaConf.set_struct(config.model[name], False)
        self.composer.apply_overrides([override for override in overrides if not self._selects_file(override)], config)

        HydraConfig.instance().set_config(full_config)  # for ${hydra:...}
        content: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        for key in content.keys() - self._field_types.keys():  # a leading + bypasses the schema
            raise self._make_unknown_key_error(str(key))
        for key in self._field_types.keys() - content.keys():
            raise InputError(f"{key} cannot be removed")
        return Job(
            self._schema(**content),
            [str(override.input_line) for override in overrides],
            dict(full_config.hydra.runtime.choices),
            [key for override in overrides for key in _get_assigned_keys(override)],
        )

    def _allow_new_key(self, override: str) -> str:
        """Let a mapping such as `columns` take any key, without the `+` that Hydra requires."""
        key = re.split("[.=]", override)[0]
        is_free_mapping = "dict" in self._field_types.get(key, "") and not any(registry.CONF.glob(f"{key}/*.yaml"))
        return f"++{override}" if is_free_mapping else override

    def _make_unknown_key_error(self, key: str) -> InputError:
        return override_parser.make_unknown_key_error(key, list(self._field_types), self.config_dirs)

    def _translate_errors(self) -> AbstractContextManager[None]:
        return override_parser.translate_errors(list(self._field_types), self.config_dirs)


def compose_verb[Schema](name: str, schema: type[Schema], argv: Sequence[str]) -> list[Schema]:
    """Return the settings of a command line: one item, or with `-m` one for each point of the sweep."""
    return [job.settings for job in Command(name, schema, argv).list_jobs()]


def parse_config_directories(argv: Sequence[str]) -> list[Path]:
    """Return the directory that `--config-dir` names, as a list of at most one absolute path."""
    argument = override_parser.parse_arguments(argv).config_dir
    if argument is None:
        return []
    if not (directory := Path(argument).expanduser()).is_dir():
        raise InputError(f"--config-dir {argument} is not a directory")
    return [directory.resolve()]


def resolve_model_specs(
    node: Mapping[str, Any],
    config_directories: Sequence[Path] = (),
    *,
    budget: str = "full",
    keys_set: Collection[str] = (),
    shared_settings: Mapping[str, Any] = frozendict(),
) -> list[registry.ModelSpec]:
    """Return the models of a composed `model` node, with validated settings.

    In increasing precedence, a setting comes from the model's file, `budget`, `shared_settings` (if the model has
    it), and `node` (if its value there differs from the file's, or its dotted key is in `keys_set`).
    """
    specs = []
    for name, values in node.items():
        default = registry.ModelSpec.from_name(name, config_directories)
        if not isinstance(values, Mapping):
            raise InputError(f"model.{name} holds settings; set one as model.{name}.<setting>=...")
        reserved = {"_target_": default.target, "_quick_": default.quick}
        changes = {key: value for key, value in values.items() if key not in reserved or value != reserved[key]}
        explicit = {
            key: value
            for key, value in default.with_settings(changes).settings.items()
            if value != default.settings[key] or f"model.{name}.{key}" in keys_set
        }
        shared = {key: value for key, value in shared_settings.items() if key in default.settings}
        specs.append(default.with_settings(default.settings).with_budget(budget).with_settings(shared | explicit))
    return specs


def prepare_output_directory(path: str | Path) -> Path:
    """Create the directory if necessary, check that it is writable, and return its absolute path."""
    directory = Path(path).expanduser().resolve()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:
            probe.write(b"0")
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"cannot write to the output directory {directory}: {reason}") from None
    return directory


def _register_primary_config(name: str, schema: type) -> str:
    """Store the verb's schema and defaults under private names, which no file in a user's `conf/` can override."""
    nodes: dict[str, Any] = {f"_{name}_schema": schema}
    if (path := registry.CONF / f"{name}.yaml").is_file():
        nodes[f"_{name}_defaults"] = OmegaConf.load(path)
    nodes[f"_{name}"] = {"defaults": [*nodes, "_self_"]}
    for node_name, node in nodes.items():
        ConfigStore.instance().store(node_name, node)
    return f"_{name}"


def _get_model_name(override: Override) -> str | None:
    """Return the model whose settings an override changes, if any."""
    group, *rest = override.key_or_group.split(".")
    return rest[0] if group == "model" and rest else None


def _get_assigned_keys(override: Override) -> list[str]:
    key, value = override.key_or_group, override.value()
    return [key, *(f"{key}.{inner_key}" for inner_key in (value if isinstance(value, dict) else ()))]
