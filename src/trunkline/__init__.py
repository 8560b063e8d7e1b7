"""Trunkline: a self-hosted connector layer for AI assistants."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """What `%load_ext trunkline` calls."""
    from trunkline.client.notebook import PromptCells

    shell.register_magic_function(PromptCells(shell).run, "cell", "prompt")
