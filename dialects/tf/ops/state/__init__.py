"""Ops on what outlives a call: variables, tables, queues, datasets and files."""
