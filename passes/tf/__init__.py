"""Passes on the tf dialect."""
