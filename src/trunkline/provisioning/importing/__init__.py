"""Copies in the MCP servers of another product's configuration, with a preview and an undo."""

from trunkline.provisioning.importing.blanks import Blank
from trunkline.provisioning.importing.copying import Source, blanks, run
from trunkline.provisioning.importing.outcomes import Imported, Outcome, State

__all__ = ["Blank", "Imported", "Outcome", "Source", "State", "blanks", "run"]
