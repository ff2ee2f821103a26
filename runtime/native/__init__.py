"""Loads object code and calls it."""
