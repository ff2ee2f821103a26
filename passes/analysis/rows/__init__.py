"""Proves that a function computes each row of its results from the same row of its arguments, and nothing else."""
