"""Parsing a command line in Hydra's override grammar, with one-line error messages."""

import argparse
import difflib
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NoReturn

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigLoadError
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from ssgp_bench.configuration.hydra_adapter import create_argument_parser, escape_interpolation, expand_sweep
from ssgp_bench.configuration.registry import ModelSpec
from ssgp_bench.errors import InputError

MAX_SWEEP_POINTS = 10_000


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Return Hydra's flags, and the positional arguments as `overrides`."""

    def raise_input_error(message: str) -> NoReturn:
        raise InputError(f"{message}; see --help")

    parser = create_argument_parser()
    parser.error = raise_input_error  # type: ignore[method-assign]
    arguments = parser.parse_intermixed_args(argv)  # so that -m may stand between two overrides
    if arguments.config_name or arguments.config_path or arguments.experimental_rerun:
        raise_input_error("of Hydra's flags that choose a config, only --config-dir is supported")
    return arguments


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    """Parse overrides. A `Composer` must exist, so that `glob(*)` can list the options of a group."""
    return OverridesParser.create(GlobalHydra.instance().config_loader()).parse_overrides(list(overrides))


def quote_if_needed(text: str) -> str:
    """Return the override `text`, with its value quoted if the grammar requires that, as for `café (1).csv`."""
    key, equals, value = text.partition("=")
    if not equals and not text.startswith("~"):
        raise InputError(f"{text!r} is neither key=value nor a verb as the first argument; see --help")
    quoted = [] if value.startswith(("[", "{")) else [f"{key}={QuotedString(value, Quote.single).with_quotes()}"]
    for candidate in text, *quoted:
        try:
            parse_overrides([candidate])
        except HydraException:
            continue
        return candidate
    raise InputError(f"cannot read {text!r}; close each bracket, and put 'quotes' around text with symbols in it")


def format_literal_override(key: str, text: str) -> str:
    """Return the override that sets `key` to `text`, in which nothing is a sweep or an interpolation."""
    return f"{key}={QuotedString(escape_interpolation(text), Quote.single).with_quotes()}"


def list_sweep_points(overrides: Sequence[str]) -> list[list[str]]:
    """Return the overrides of each combination of swept values. The last override of a key takes precedence."""
    parsed = parse_overrides(overrides)
    effective = {override.get_key_element(): override for override in parsed}.values()
    iterators = [override.sweep_iterator() for override in effective if override.is_discrete_sweep()]
    point_count = math.prod(len(list(islice(values, MAX_SWEEP_POINTS + 1))) for values in iterators)
    if not 0 < point_count <= MAX_SWEEP_POINTS:
        raise InputError(f"a sweep must have between 1 and {MAX_SWEEP_POINTS:,} points")
    return expand_sweep(parsed)


def make_unknown_key_error(key: str, keys: Sequence[str], config_directories: Sequence[Path]) -> InputError:
    """Return the error for an override of `key`, where the verb's top-level keys are `keys`."""
    if "model" in keys and (match := re.fullmatch(r"model\.([^.]+)\.([^.]+)", key)):
        spec = ModelSpec.from_name(match[1], config_directories)
        spec.with_settings({match[2]: spec.settings.get(match[2])})  # raises if the model lacks the setting
        return InputError(f"{key} is set, but {match[1]} is not among the models chosen")
    if "." in key and key.split(".")[0] in (*keys, "hydra"):
        return InputError(f"unknown key {key!r}; --cfg job shows the keys, and +{key}=... adds one")
    close_matches = difflib.get_close_matches(key, keys, n=1)
    hint = f"did you mean {close_matches[0]}?" if close_matches else f"the keys are {', '.join(keys)}"
    return InputError(f"unknown key {key!r}; {hint}")


@contextmanager
def translate_errors(keys: Sequence[str], config_directories: Sequence[Path]) -> Iterator[None]:
    """Convert the exceptions of Hydra, OmegaConf and YAML into `InputError`."""
    try:
        yield
    except InputError:
        raise
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if name in ("submitit_slurm", "submitit_local"):
            raise InputError("this launcher needs the extra `slurm`: pip install hydra-submitit-launcher") from None
        options = ", ".join(option for option in error.options or () if not option.startswith("."))
        raise InputError(f"unknown {group or 'config'} {name!r}{options and f'; choose from {options}'}") from None
    except MissingMandatoryValue as error:
        raise InputError(f"give a value for {error.full_key}, as {error.full_key}=...") from None
    except (YAMLError, UnicodeError) as error:
        raise InputError(f"a config file is not valid YAML: {' '.join(str(error).split())}") from None
    except (HydraException, ConfigLoadError, OmegaConfBaseException, ValueError) as error:
        if match := re.match(r"Could not override '([^']+)'", str(error)):
            raise make_unknown_key_error(match[1], keys, config_directories) from None
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
        key, reason = getattr(cause, "full_key", None), str(cause).strip().partition("\n")[0]
        raise InputError(f"{key}: {reason}" if key else reason) from None
