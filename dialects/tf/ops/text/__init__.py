"""Ops on strings and records."""
