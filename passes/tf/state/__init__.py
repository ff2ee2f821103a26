"""Passes on variables, tables, queues and batch ops."""
