"""Keras's files, as far as their configs and arrays. `gk.keras` makes models of those."""
