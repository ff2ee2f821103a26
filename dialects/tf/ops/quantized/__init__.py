"""Ops on integer codes that stand for floats."""
