"""Arithmetic, special functions, reductions and linear algebra."""
