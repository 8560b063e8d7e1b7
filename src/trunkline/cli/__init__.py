"""The `trunkline` command."""

from trunkline.cli.entry import main

__all__ = ["main"]
