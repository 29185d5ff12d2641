"""The command line: dispatch on the verb, and convert bad input into one line and an exit code."""

import _thread
import atexit
import gc
import math
import os
import signal
import sys
import threading
import time
import warnings
from importlib import import_module
from itertools import takewhile
from typing import Any
lazy from importlib.metadata import version

from ssgp_bench.errors import InputError
from ssgp_bench.reporting.terminal.encoding import configure_output_streams
lazy from ssgp_bench.configuration.registry import ConfigOverrideWarning

VERBS = ("status", "report", "ui", "fit", "predict", "constrain")
# At the default threshold, garbage collection during imports and at exit takes a third of a short command's time.
_GC_THRESHOLD = 100_000
_SIGNAL_DEBOUNCE_SECONDS = 1  # `timeout` and `make` deliver each signal twice
_INTERRUPT_RETRY_SECONDS = 0.05  # long enough for a finalizer to return


def main() -> int:
    """Run the command in `sys.argv`, and return its exit code."""
    configure_output_streams()
    # An interactive zsh passes the comment of a pasted command line as arguments.
    argv = list(takewhile(lambda argument: argument != "#", sys.argv[1:]))
    verb = argv.pop(0) if argv and argv[0] in VERBS else "benchmark"
    if "--shell-completion" in argv or "-sc" in argv:
        verb = _pop_completed_verb()
    if "--version" in argv:
        print(f"ssgp-bench {version('ssgp-bench')}")
        return 0
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    _install_signal_handlers()
    try:
        command = import_module(f"ssgp_bench.cli.{verb}_command")
        if "--help" in argv or "-h" in argv or argv == ["help"]:
            print(command.HELP.strip("\n"))
            return 0
        with warnings.catch_warnings():
            _print_overrides_as_notes()
            return command.main(argv)
    except InputError as error:
        return _report_error(str(error), 2)
    except BrokenPipeError:  # the reader, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _report_error(str(error), 1)
    except KeyboardInterrupt:
        return _report_error("interrupted", 130)


def _install_signal_handlers() -> None:
    """Make SIGTERM raise `KeyboardInterrupt` as SIGINT does, and ignore an immediate repetition of either."""
    last_signal_time = -math.inf

    def raise_interrupt(_signal: int, _frame: object) -> None:
        nonlocal last_signal_time
        if time.monotonic() - last_signal_time > _SIGNAL_DEBOUNCE_SECONDS:
            last_signal_time = time.monotonic()
            raise KeyboardInterrupt

    def retry_discarded_interrupt(unraisable: Any) -> None:
        """Python discards an exception that is raised inside a finalizer or a weakref callback."""
        nonlocal last_signal_time
        if unraisable.exc_type is KeyboardInterrupt:
            last_signal_time = -math.inf
            threading.Timer(_INTERRUPT_RETRY_SECONDS, _thread.interrupt_main).start()
        else:
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = retry_discarded_interrupt
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, raise_interrupt)


def _print_overrides_as_notes() -> None:
    """Print each distinct `ConfigOverrideWarning` once, without a source location."""
    show_other_warning, printed_notes = warnings.showwarning, set()

    def show_warning(message: Any, category: type[Warning], *arguments: Any, **keywords: Any) -> None:
        if category is not ConfigOverrideWarning:
            show_other_warning(message, category, *arguments, **keywords)
        elif (note := f"note: {message}") not in printed_notes:
            printed_notes.add(note)
            print(note, file=sys.stderr)

    warnings.showwarning = show_warning


def _report_error(reason: str, exit_code: int) -> int:
    print(f"ssgp-bench: {' '.join(reason.splitlines())}", file=sys.stderr)
    return exit_code


def _pop_completed_verb() -> str:
    """Remove the verb from COMP_LINE, which Hydra completes without knowing about verbs, and return it."""
    words = os.environ.get("COMP_LINE", "").split(" ")
    verb = words.pop(1) if len(words) > 2 and words[1] in VERBS else "benchmark"
    os.environ["COMP_LINE"] = " ".join(words)
    return verb
