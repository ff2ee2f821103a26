"""Generates the code of each family of kernel."""
