"""What a session needs from a TensorFlow that the program has already imported. This never imports it.

TensorFlow has no public way to do any of this, so each function does nothing if the private name is gone.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from graphkiln.ir.errors import ERRORS_BY_NAME, OpError


def _find(module: str, name: str) -> Any:
    return getattr(sys.modules.get(f"tensorflow.python.{module}"), name, None)


def default_graph() -> Any:
    get = _find("framework.ops", "get_default_graph")
    return get() if get else None


def is_live_graph(source: object) -> bool:
    kind = _find("framework.ops", "Graph")
    return kind is not None and isinstance(source, kind)


def indexed_slices_of(value: Any) -> Any:
    """A `tf.IndexedSlices` as the named tuple of its parts, in which a session gives it. None for anything else."""
    kind = _find("framework.indexed_slices", "IndexedSlices")
    if kind is None or not isinstance(value, kind):
        return None
    return _find("framework.indexed_slices", "IndexedSlicesValue")(value.values, value.indices, value.dense_shape)


def as_default_session(session: object) -> contextlib.AbstractContextManager[Any]:
    """Makes `tensor.eval()` and `op.run()` use `session`."""
    enter = _find("framework.stack", "default_session") or _find("framework.ops", "default_session")
    return enter(session) if enter else contextlib.nullcontext()


def make_acceptable(session: object) -> None:
    """Give it a class that `tf.train.Saver` and the queue runners accept as that of a session."""
    own: Any = type(session)
    session.__class__ = _with_interface(own)


@functools.cache
def _with_interface(own: type) -> type:
    interface = _find("client.session", "SessionInterface")
    if interface is None or issubclass(own, interface):
        return own
    return type(own.__name__, (own, interface), {"__module__": own.__module__})


def make_catchable(error: OpError) -> None:
    """Make it one of `tf.errors` too, so that a program's `except tf.errors.OutOfRangeError` ends its loop."""
    if ERRORS_BY_NAME.get(type(error).__name__) is type(error):
        error.__class__ = _with_both_bases(type(error).__name__)


@functools.cache
def _with_both_bases(name: str) -> type[OpError]:
    own, theirs = ERRORS_BY_NAME[name], _find("framework.errors_impl", name)
    if theirs is None:
        return own

    def as_tensorflow_makes_it(error: OpError, node_def: object, op: object, message: str, *_: object) -> None:
        """`Saver.restore` makes a new error of the class that it caught."""
        Exception.__init__(error, message)
        error.reason, error.location = message, None

    members: dict[str, Any] = {
        "__init__": as_tensorflow_makes_it,
        "__module__": own.__module__,
        "__reduce__": lambda error: (own, (error.reason, error.location)),
        **dict.fromkeys(("op", "node_def")),
        "experimental_payloads": {},
    }
    return type(own.__name__, (own, theirs), members)


def registered_callback(source: object, token: str) -> Callable[..., Any] | None:
    """The function behind a token of a graph that was built in this process.

    A file's tokens are never looked up: the same token may name another function here.
    """
    if not is_live_graph(source) and not is_live_graph(getattr(source, "graph", None)):
        return None
    registered = getattr(_find("ops.script_ops", "_py_funcs"), "_funcs", {}).get(token)
    eager_kind = _find("ops.script_ops", "EagerFunc")
    if eager_kind is None or not isinstance(registered, eager_kind):
        function: Callable[..., Any] | None = registered
        return function
    eager_mode, constant = _find("eager.context", "eager_mode"), _find("framework.constant_op", "constant")

    def call_with_eager_tensors(*arrays: Any) -> Any:
        """Through TensorFlow's own wrapper, which keeps the tape that the gradient's callback reads."""
        with eager_mode():
            returned = registered(None, token, [constant(array.numpy()) for array in arrays])
            items = returned if isinstance(returned, list) else [] if returned is None else [returned]
            return [item.numpy() for item in items]

    return call_with_eager_tensors
