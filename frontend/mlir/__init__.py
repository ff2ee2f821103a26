"""Reads models that are MLIR text."""
