"""Passes on primitives."""
