"""Trunkline: a self-hosted connector layer for AI assistants."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def load_ipython_extension(shell: "InteractiveShell") -> None:
    """Register the `%%prompt` cell magic. IPython calls this for `%load_ext trunkline`."""
    from trunkline.client.notebook import PromptCells

    shell.register_magic_function(PromptCells(shell).run, "cell", "prompt")
