"""Models: their graphs, their configs, and their way to and from files."""
