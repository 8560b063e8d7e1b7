"""A private Gitea on a free loopback port, from conda-forge."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from tests.support.needs import require
from tests.support.ports import free_port

VERSION = "1.25.5"
PREFIX = Path(__file__).parents[2] / "build" / f"gitea-{VERSION}"
SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


def installed():
    if not (PREFIX / "bin/gitea").exists():
        assert shutil.which("micromamba"), "This test installs Gitea with micromamba"
        install = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*install, "--prefix", PREFIX, f"gitea={VERSION}"], check=True)
    return PREFIX / "bin/gitea"


class Gitea:
    def __init__(self, folder):
        self.folder, port = folder, free_port()
        self.origin = f"http://127.0.0.1:{port}"
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        shutil.copy(installed(), folder)  # that user may not be able to enter the checkout
        (folder / "app.ini").write_text(SETTINGS.format(port=port))
        for path in (folder, folder / "app.ini") if self.user else ():
            shutil.chown(path, self.user)

    def start(self, *arguments, **options):
        folder = self.folder
        command = [folder / "gitea", "--work-path", folder, "--config", folder / "app.ini"]
        env = {"HOME": str(folder), "PATH": os.environ["PATH"], "USER": self.user or "gitea"}
        return subprocess.Popen(
            [*command, *arguments], user=self.user, cwd=folder, env=env, text=True, **options
        )

    def run(self, *arguments):
        with self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def add_person(self, name):
        """Returns their token."""
        account = ["--username", name, "--email", f"{name}@example.com", "--random-password"]
        self.run("admin", "user", "create", *account, "--must-change-password=false")
        token = ["generate-access-token", "--username", name, "--scopes", "all", "--raw"]
        return self.run("admin", "user", *token).split()[-1]

    def is_ready(self):
        with suppress(httpx2.TransportError):
            return httpx2.get(self.origin + "/api/healthz", trust_env=False).is_success
        return False


@contextmanager
def running_gitea():
    require("gitea")
    with tempfile.TemporaryDirectory(prefix="trunkline-gitea-") as folder:
        gitea, deadline = Gitea(Path(folder)), time.monotonic() + 150
        with gitea.start("web") as server:
            try:
                while not gitea.is_ready():
                    assert server.poll() is None and time.monotonic() < deadline, "No Gitea"
                    time.sleep(0.2)
                yield gitea
            finally:
                server.kill()
