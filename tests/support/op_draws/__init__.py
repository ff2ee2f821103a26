"""Seeded random calls of TensorFlow ops. `DRAWS[op_type](dice)` gives the operands, then a dict of attributes."""

from support.op_draws import arrays, images, mathematics, networks, quantized, records, samplers, sparse, text  # noqa: F401 - they fill the table
from support.op_draws.dice import DRAWS, Dice, Fixed

__all__ = ["DRAWS", "Dice", "Fixed"]
