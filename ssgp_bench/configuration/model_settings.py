"""The types with which a model class declares its settings.

    class Network(Model):
        declared_settings = frozendict(width=Integer(maximum=2048), activation=Choice(("tanh", "relu"), default="tanh"))

A subclass inherits the declarations of its bases. A setting that is not declared takes the type of its value in the
model's YAML file, with no limits.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ssgp_bench.errors import InputError

DEFAULT_MAXIMUM = 10**8  # no count or rate of a model is meaningful above it, and 32-bit counters hold it


@dataclass(frozen=True)
class Setting(ABC):
    """The values that one setting accepts.

    Args:
        default: The value used when the YAML file or a saved model lacks the setting. A setting equal to its
            `default` is omitted from record keys, so adding one that defaults to the existing behaviour changes no
            key. Changing `default` therefore requires raising the model's `version`.
    """

    _: KW_ONLY
    default: Any = ...

    @abstractmethod
    def convert(self, value: Any) -> Any:
        """Return `value` in canonical form, or raise `ValueError` with a description of the accepted values."""


@dataclass(frozen=True)
class Real(Setting):
    """A float up to `maximum`. It must be positive, unless an inclusive `minimum` is given."""

    minimum: float | None = None
    maximum: float = DEFAULT_MAXIMUM

    def convert(self, value: Any) -> Any:
        if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
            raise ValueError("a number")
        if self.minimum is None and value <= 0:
            raise ValueError("positive")
        if self.minimum is not None and value < self.minimum:
            raise ValueError(f"at least {self.minimum}")
        if value > self.maximum:
            raise ValueError(f"at most {self.maximum}")
        return float(value)  # 5 and 5.0 must give the same record key


@dataclass(frozen=True)
class Integer(Real):
    """An integer up to `maximum`. It must be positive, unless an inclusive `minimum` is given."""

    def convert(self, value: Any) -> Any:
        if not super().convert(value).is_integer():
            raise ValueError("a whole number")
        return int(value)


@dataclass(frozen=True)
class Flag(Setting):
    """A boolean."""

    def convert(self, value: Any) -> Any:
        if not isinstance(value, bool):
            raise ValueError("true or false")
        return value


@dataclass(frozen=True)
class Text(Setting):
    """Any string."""

    def convert(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise ValueError("text")
        return value


@dataclass(frozen=True)
class Choice(Setting):
    """One of `options`, which may mix types, as in `("auto", True, False)`."""

    options: tuple[Any, ...]

    def convert(self, value: Any) -> Any:
        if not any(type(value) is type(option) and value == option for option in self.options):
            names = (option if isinstance(option, str) else json.dumps(option) for option in self.options)
            raise ValueError(f"one of {', '.join(names)}")
        return value


@dataclass(frozen=True)
class ListOf(Setting):
    """A list of values that `item` accepts. A single value becomes a list of one."""

    item: Setting
    allow_empty: bool = False

    def convert(self, value: Any) -> Any:
        items = value if isinstance(value, list | tuple) else [value]
        if not items and not self.allow_empty:
            raise ValueError("a list of at least one value")
        return [self.item.convert(_convert_numpy(item)) for item in items]


@dataclass(frozen=True)
class AnyOf(Setting):
    """A value that one of `alternatives` accepts, as in `AnyOf((Choice(("auto", None)), Real()))`."""

    alternatives: tuple[Setting, ...]

    def convert(self, value: Any) -> Any:
        expectations = []
        for alternative in self.alternatives:
            try:
                return alternative.convert(value)
            except ValueError as error:
                expectations.append(str(error))
        raise ValueError(", or ".join(dict.fromkeys(expectations)))


def get_declared_settings(model_class: type) -> dict[str, Setting]:
    """Return the `declared_settings` of `model_class` and its bases. A subclass's declaration takes precedence."""
    declarations = (vars(base).get("declared_settings", {}) for base in reversed(model_class.__mro__))
    return {name: setting for declaration in declarations for name, setting in declaration.items()}


def get_default_settings(model_class: type) -> dict[str, Any]:
    """Return the value of each setting that is declared with a `default`."""
    declared = get_declared_settings(model_class)
    return {name: setting.convert(setting.default) for name, setting in declared.items() if setting.default is not ...}


def validate_settings(model_class: type, model_name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with each declared one checked and converted. The others are returned unchanged."""
    declared = get_declared_settings(model_class)
    return {name: validate_setting(declared.get(name), model_name, name, value) for name, value in settings.items()}


def validate_setting(setting: Setting | None, model_name: str, name: str, value: Any) -> Any:
    """Return `value` in canonical form, or raise `InputError`. Without a `setting`, any value is accepted."""
    value = _convert_numpy(value)
    try:
        return value if setting is None else setting.convert(value)
    except (ValueError, OverflowError) as error:
        expected = error if isinstance(error, ValueError) else "within the range of a float"
        raise InputError(f"model.{model_name}.{name} must be {expected}, not {value!r}") from None


def infer_setting(example: Any) -> Setting | None:
    """Return the type of an undeclared setting whose YAML value is `example`, or None if that implies no type."""
    real = Real(-math.inf, math.inf)
    match example:
        case bool():
            return Flag()
        case str():
            return Text()
        case int():  # `ridge: 1` may be changed to 0.5
            return AnyOf((Integer(-math.inf, math.inf), real))
        case float():
            return real
        case [first, *_] if item := infer_setting(first):
            return ListOf(item)
    return None


def _convert_numpy(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
