"""The IR in MLIR's syntax: its grammar, parser and printer."""
