"""The exception and warning types of the public interface."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Invalid input. The message is one line that names the cause, and the command line prints it verbatim."""


class Diverged(ArithmeticError):
    """Training or a rollout diverged."""


class FitWarning(UserWarning):
    """A diagnostic of a fit. `FittedModel.warnings` holds the same messages."""


@contextmanager
def propagate_interrupt() -> Iterator[None]:
    """Raise `KeyboardInterrupt` where Numba wraps one, raised while it boxed a result, in a `SystemError`."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise
