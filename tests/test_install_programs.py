"""The script with which `make test` installs system packages, on a PATH of stand-ins."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("install-programs.sh")
INSTALL = "apt-get install -y -qq chromium nodejs npm"


@pytest.fixture
def install(tmp_path):
    """Run the script with only the given programs, and return its result and what they logged."""

    def run(programs, user=0):
        stand_ins = {"id": f"echo {user}", "env": 'shift; "$@"'} | programs
        for name, body in stand_ins.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        (log := tmp_path / "log").touch()
        variables = {"PATH": str(tmp_path), "LOG": str(log)}
        ran = subprocess.run(
            [SCRIPT, "chromium", "npm"], env=variables, capture_output=True, text=True, check=False
        )
        return ran, log.read_text().splitlines()

    return run


APT = {"apt-get": 'echo apt-get "$@" >> "$LOG"'}
SUDO = {"sudo": 'echo sudo >> "$LOG"; "$@"'}


@pytest.mark.parametrize(
    ("programs", "user", "commands"),
    [
        (APT | {"chromium": "", "npm": ""}, 0, []),
        (APT | SUDO, 0, ["apt-get update -qq", INSTALL]),
        (APT | SUDO, 1000, ["sudo", "apt-get update -qq", "sudo", INSTALL]),
    ],
    ids=["nothing missing", "root", "not root"],
)
def test_only_what_is_missing_is_installed(install, programs, user, commands):
    ran, log = install(programs, user)
    assert (ran.returncode, log) == (0, commands)


@pytest.mark.parametrize(
    ("programs", "user"),
    [({}, 0), (APT, 1000), ({"apt-get": "exit 100"}, 0)],
    ids=["no apt-get", "no sudo", "apt-get fails"],
)
def test_what_cannot_be_installed_is_named(install, programs, user):
    ran, log = install(programs, user)
    assert (ran.returncode, log) == (1, [])
    assert "chromium nodejs npm" in ran.stderr
