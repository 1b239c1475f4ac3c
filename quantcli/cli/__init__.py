"""The command line: thin shells over the pipeline, which each imports only when it runs."""

from quantcli.cli.entry import main

__all__ = ["main"]
