"""The `%%prompt` cell: a question that Trunkline's assistant answers as the notebook's person."""

import getpass
import keyword
import os

from IPython.core.error import StdinNotImplementedError, UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.display import display

from trunkline.client.errors import TrunklineError
from trunkline.client.notebook import rendering, variables
from trunkline.client.person import PersonClient
from trunkline.client.records import Reply


class PromptCells:
    """Failures leave as a UsageError, which has no traceback: a verbose one shows variables."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._typed: dict[str, str] = {}

    @no_var_expand
    def run(self, line: str, cell: str) -> None:
        """Ask Trunkline's assistant, which reads from your connected services.

            %%prompt [NAME]
            What did {customer} write about order {order.id}?

        NAME is set to the reply, with its `text`, `calls` and `structured` result.
        """
        name = line.strip()
        if name and (not name.isidentifier() or keyword.iskeyword(name)):
            raise UsageError(
                "After %%prompt comes at most a variable's name. Ask on the next line."
            )
        reply = self._ask(variables.filled(cell, self._shell.user_ns))
        display(rendering.bundle(reply), raw=True)  # type: ignore[no-untyped-call]
        if name:
            self._shell.user_ns[name] = reply

    def _ask(self, prompt: str) -> Reply:
        try:
            url = self._setting("TRUNKLINE_URL", "Trunkline's address")
            token = self._setting("TRUNKLINE_TOKEN", "Your notebook token")
            with PersonClient(url, token) as person:
                if token in prompt:
                    raise TrunklineError("The prompt holds your token, so it was not sent.")
                return person.prompt(prompt)
        except KeyboardInterrupt:
            problem = "The prompt was interrupted."
        except TrunklineError as error:
            problem = error.message
            if error.status in (None, 401, 403) or error.code is None:
                self._typed.clear()  # one of them may have been mistyped
        except Exception as error:
            problem = f"The prompt could not be sent ({type(error).__name__}). Check the address."
            self._typed.clear()
        raise UsageError(problem)

    def _setting(self, variable: str, question: str) -> str:
        if value := os.environ.get(variable, "").strip() or self._typed.get(variable):
            return value
        try:
            # The address is hidden too, in case the token is pasted there.
            self._typed[variable] = getpass.getpass(f"{question}: ").strip()
        except (StdinNotImplementedError, EOFError):
            raise TrunklineError(f"Set {variable} before you start Jupyter.") from None
        return self._typed[variable]
