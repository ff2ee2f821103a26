"""The files that a model reads and writes."""
