"""Manage the secret key, which encrypts what Trunkline stores."""

import typer

from trunkline.cli.output import say
from trunkline.vault import generate_key

app = typer.Typer()


@app.command()
def generate() -> None:
    """Print a new key for TRUNKLINE_SECRET_KEY. Nothing is changed."""
    say(generate_key())
