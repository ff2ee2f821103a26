"""Lets `python -m graphkiln.tools` stand for the `graphkiln` command."""

from graphkiln.tools.cli import main

if __name__ == "__main__":
    main(prog_name="graphkiln")
