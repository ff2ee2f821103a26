"""Finds the user's own line, for the locations of traced ops and for errors."""

from __future__ import annotations

import sys
from types import FrameType

from graphkiln._spec import UsageError
from graphkiln.ir.location import Location

_NOT_THE_USERS = ("graphkiln", "numpy", "contextlib", "functools", "inspect")


class RetracingWarning(UserWarning):
    """A function is traced again at nearly every call."""


def user_location() -> Location:
    """The innermost line that is running outside graphkiln."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    return Location() if frame is None else Location(file=frame.f_code.co_filename, line=frame.f_lineno)


def misuse(message: str) -> UsageError:
    return UsageError(message, user_location())
