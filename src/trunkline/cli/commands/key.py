"""Manage the secret key, which encrypts what Trunkline stores."""

import typer

from trunkline.cli.output import progress, say, tell
from trunkline.vault import generate_key

app = typer.Typer()


@app.command()
def generate() -> None:
    """Print a new key for TRUNKLINE_SECRET_KEY. Nothing is changed."""
    say(generate_key())


@app.command()
def rotate() -> None:
    """Encrypt everything again under a new key, while Trunkline goes on serving."""
    # Imported here, so that `generate` stays quick.
    from trunkline.cli.running import with_core
    from trunkline.core import Core
    from trunkline.operations import rotation

    async def run(core: Core) -> None:
        with progress("Rotating the key") as show:
            done = await rotation.rotate(core, show)
        say(f"{done.values:,} values are now sealed with the new key.")
        if done.retired_keys:
            tell(
                f"Back up {core.environment.key_file} now. The old key is in {done.retired_keys}: "
                "keep it only as long as the backups that were made with it."
            )
        else:
            tell(
                "TRUNKLINE_SECRET_KEY now needs only its first key. Older backups need the old one."
            )

    with_core(run)()
