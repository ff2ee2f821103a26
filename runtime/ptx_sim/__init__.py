"""Runs PTX text in NumPy, behind the interface of a GPU driver. It shares no code with the PTX generator.

Private: nothing in this package is part of the public interface.
"""

from graphkiln.runtime.ptx_sim.counters import LaunchCounts
from graphkiln.runtime.ptx_sim.simulator import Simulator

__all__ = ["LaunchCounts", "Simulator"]
