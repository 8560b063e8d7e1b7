"""The `key` commands, which generate and rotate the secret key.

The core is imported only by the commands that need it, so that `generate` starts at once.
"""

import typer

from trunkline.cli.terminal import progress, say, tell
from trunkline.vault import generate_key

app = typer.Typer()
key_app = typer.Typer()
app.add_typer(key_app, name="key", no_args_is_help=True)


@key_app.command()
def generate() -> None:
    """Print a new key for TRUNKLINE_SECRET_KEY. Nothing is changed."""
    say(generate_key())


@key_app.command()
def rotate() -> None:
    """Encrypt everything again under a new key, while Trunkline goes on serving."""
    from trunkline.cli.common import with_core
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


@key_app.command("rotate-signing")
def rotate_signing(
    revoke: bool = typer.Option(False, "--revoke", help="Withdraw every earlier key, for a leak."),
) -> None:
    """Sign the Trunkline-Identity header with the next key."""
    from trunkline.cli.common import with_core
    from trunkline.core import Core
    from trunkline.identity import signing

    async def run(core: Core) -> None:
        keys = await core.db.write(signing.rotate, revoke=revoke)
        say(f"The key {keys.current['kid']} now signs.")

    with_core(run)()
