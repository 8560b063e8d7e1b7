"""One module for each command, named after it. Its docstring is its line in `trunkline --help`.

A module defines `app`, a `typer.Typer` with one command or several, and is imported only when
it is run. A name that Python reserves ends in an underscore.
"""
