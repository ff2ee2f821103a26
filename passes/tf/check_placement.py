"""The `check-placement` pass, which is what turning soft placement off means."""

from __future__ import annotations

import re

from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.pass_manager import register_pass

_THIS_DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"
_FITTING_PART = re.compile(r"|job:(localhost|\*)|(replica|task):[0*]|(device:)?(cpu|\*)(:[0*])?", re.IGNORECASE)


@register_pass("check-placement")
def check_placement(module: Module) -> None:
    """Reject a node that asks for any device but this machine's CPU."""
    for op in module.walk():
        device = op.attrs.get("device", "")
        if not all(map(_FITTING_PART.fullmatch, device.split("/"))):
            raise InvalidArgumentError(
                f"Cannot assign a device for operation {op.location.node}: it was explicitly assigned to {device} but "
                f"available devices are [ {_THIS_DEVICE} ]. With soft_placement=True it would run there",
                op.location,
            )
