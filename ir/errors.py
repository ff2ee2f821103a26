"""The exception classes, named as in `tf.errors`.

An invalid graph or input is `InvalidArgumentError`, a valid one that we cannot compile is `UnimplementedError`,
and a bug of ours is `InternalError`.
"""

from __future__ import annotations

from typing import ClassVar

from graphkiln.ir.location import Location


class OpError(Exception):
    """Base of every error that graphkiln raises."""

    error_code: ClassVar[int] = 2

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.reason = message
        self.location = location

    @property
    def message(self) -> str:
        """The reason, after the node or file position that it concerns."""
        where = self.location.describe() if self.location else ""
        return f"{where}: {self.reason}" if where else self.reason

    def __str__(self) -> str:
        return self.message


class CancelledError(OpError):
    """The call was cancelled."""

    error_code = 1


class UnknownError(OpError):
    """A callback failed in a way that has no better class."""

    error_code = 2


class InvalidArgumentError(OpError):
    """The model or an input is malformed."""

    error_code = 3


class DeadlineExceededError(OpError):
    """Time ran out."""

    error_code = 4


class NotFoundError(OpError):
    """A file, tensor or resource does not exist."""

    error_code = 5


class AlreadyExistsError(OpError):
    """Something that must be new is there already."""

    error_code = 6


class PermissionDeniedError(OpError):
    """A file may not be read or written."""

    error_code = 7


class ResourceExhaustedError(OpError):
    """Memory or another resource ran out."""

    error_code = 8


class FailedPreconditionError(OpError):
    """The state is not what the operation needs."""

    error_code = 9


class AbortedError(OpError):
    """The operation was given up."""

    error_code = 10


class OutOfRangeError(OpError):
    """Iteration went past the end."""

    error_code = 11


class UnimplementedError(OpError):
    """The model is valid, but uses something that graphkiln does not support."""

    error_code = 12


class InternalError(OpError):
    """A bug in graphkiln."""

    error_code = 13


class UnavailableError(OpError):
    """The service cannot take the request now."""

    error_code = 14


class DataLossError(OpError):
    """A file is truncated or damaged."""

    error_code = 15


class UnauthenticatedError(OpError):
    """The request lacks valid credentials."""

    error_code = 16


SLIPS = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)
"""What our own code raises where it has overlooked something. A signal handler's exception is seldom one of them."""


def as_op_error(slip: Exception, location: Location) -> OpError:
    if isinstance(slip, MemoryError):
        return ResourceExhaustedError(f"out of memory: {slip}".removesuffix(": "), location)
    return InternalError(f"this is a bug in graphkiln: {type(slip).__name__}: {slip}", location)


ERRORS_BY_NAME: dict[str, type[OpError]] = {kind.__name__: kind for kind in OpError.__subclasses__()}
