"""Models at their final settings, after the budget and the user's overrides."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ssgp_bench.benchmark.variants import list_differences
from ssgp_bench.configuration.composition import resolve_model_specs
from ssgp_bench.configuration.registry import ModelSpec
lazy from ssgp_bench.datasets.trajectories import Trajectories
lazy from ssgp_bench.workflows.model_training import find_skip_reason


@dataclass(frozen=True)
class Method:
    """A model at given settings."""

    spec: ModelSpec
    budget: str
    changes: tuple[str, ...]  # the settings that differ from the budget's defaults, as overrides

    @cached_property
    def fingerprint(self) -> str:
        return self.spec.compute_fingerprint()

    @cached_property
    def traits(self) -> dict[str, bool]:
        return asdict(self.spec.load_class().traits)

    def find_skip_reason(self, data: Trajectories, has_system: bool) -> str:
        """Why the model cannot be fitted to `data`, as a predicate of its name; empty if it can."""
        if self.traits["receives_system"] and not has_system:
            return "needs the true system, which a file does not give"
        return find_skip_reason(self.spec.load_class(), data, self.spec.settings)


def resolve_methods(
    model_node: Mapping[str, Any],
    budget: str,
    keys_set: Collection[str],
    config_directories: Sequence[Path] = (),
    shared_settings: Mapping[str, Any] = frozendict(),
) -> list[Method]:
    """The models of a composed `model` node. The arguments are those of `resolve_model_specs`."""
    methods = []
    for spec in resolve_model_specs(
        model_node, config_directories, budget=budget, keys_set=keys_set, shared_settings=shared_settings
    ):
        default = ModelSpec.from_name(spec.name, config_directories).with_budget(budget)
        methods.append(Method(spec, budget, tuple(list_differences(spec.settings, default.settings))))
    return methods
