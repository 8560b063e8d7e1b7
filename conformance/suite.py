"""Starts the suite on Node 22, confined to loopback, and judges the checks that it writes."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

from tests.support.node import NODE_DIR, NODE_MODULES

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "build/conformance"
OWN_NODE = ROOT / "build/node22"
SCRIPT = NODE_MODULES / "@modelcontextprotocol/conformance/dist/index.js"
EXPECTED = tomllib.loads(Path(__file__).with_name("expected_failures.toml").read_text())
LISTED = re.compile(r"^\s+- (\S+) \[(.*)\]$", re.M)
EXTENSION = "extension"  # in place of a revision, for a scenario that belongs to none
MILLISECONDS_EACH = "120000"


class Scenario(NamedTuple):
    role: str
    revision: str
    name: str

    def __str__(self):
        return " ".join(self)


def find_node():
    for node in filter(None, map(shutil.which, ("node", OWN_NODE / "bin/node"))):
        if int(subprocess.check_output([node, "--version"], text=True)[1:].split(".")[0]) >= 22:
            return node
    if not shutil.which("micromamba"):
        sys.exit("The suite needs Node.js 22 or later. Put it, or micromamba, on PATH.")
    install = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
    subprocess.run([*install, "--prefix", OWN_NODE, "nodejs=22"], check=True)
    return OWN_NODE / "bin/node"


class Suite:
    def __init__(self, node, words):
        self._command = [node, "--require", NODE_DIR / "loopback.cjs", SCRIPT]
        self._words = words
        self.verdicts = []

    async def listed(self, role, revision):
        """Every scenario of this revision, but for those of extensions."""
        _, output = await self._start("list", f"--{role}", "--spec-version", revision)
        found = list(dict.fromkeys(n for n, tags in LISTED.findall(output) if revision in tags))
        if not found:
            sys.exit(f"The suite lists no {role} scenarios:\n{output}")
        return [Scenario(role, revision, name) for name in found]

    def chosen(self, scenarios):
        return [s for s in scenarios if any(word in str(s) for word in self._words or [""])]

    async def run(self, scenario, *arguments):
        role, revision, name = scenario
        options = ["--scenario", name, "--timeout", MILLISECONDS_EACH]
        options += [] if revision == EXTENSION else ["--spec-version", revision]
        ending = await self._start(role, *options, "-o", RESULTS / revision / role, *arguments)
        self._judge(scenario, *ending)

    async def run_together(self, scenarios, *arguments, on_line):
        """The authorization scenarios build on one another, so they share one run."""
        role, revision, _ = scenarios[0]
        folder = RESULTS / revision / role
        ending = await self._start(role, "-o", folder, *arguments, on_line=on_line)
        for scenario in scenarios:
            self._judge(scenario, *ending)

    async def _start(self, *arguments, on_line=None):
        process = await asyncio.create_subprocess_exec(
            *self._command,
            *arguments,
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            limit=2**24,
        )
        lines = []
        try:
            async for line in process.stdout:
                lines.append(line.decode())
                if on_line:
                    await on_line(lines[-1].strip())
            return await process.wait(), "".join(lines)
        finally:
            if process.returncode is None:
                process.kill()

    def _judge(self, scenario, status, output):
        checks = _checks(scenario)
        excused = EXPECTED.get(scenario.role, {}).get(scenario.name)
        verdict, remarks = judge(checks, status, excused)
        self.verdicts.append(verdict)
        print(f"{verdict:9}{scenario}", *remarks, sep="\n           ", flush=True)
        if verdict == "failed" and not checks:
            print(output)


def judge(checks, status, excused):
    """A warning counts as a failure, and so does an excuse that is no longer needed."""
    failing = {
        check["id"]: check.get("errorMessage") or check.get("description")
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    }
    if not failing and all(check["status"] != "SUCCESS" for check in checks):
        failing["no-verdict"] = "No check passed."
    if excused and checks and failing and failing.keys() == set(excused.get("checks", failing)):
        return "expected", [excused["reason"]]
    remarks = [f"{check_id}: {message}" for check_id, message in failing.items()]
    if excused:
        remarks.append("This is not the failure that expected_failures.toml describes.")
    elif not remarks and status:
        remarks.append(f"The suite ended with status {status}.")
    return "failed" if remarks else "passed", remarks


def _checks(scenario):
    """The suite names a scenario's folder with a prefix for the role, and a time."""
    named = re.compile(rf"((authorization-)?server-)?{re.escape(scenario.name)}-\d{{4}}-[^/]*Z")
    folder = RESULTS / scenario.revision / scenario.role
    for path in folder.rglob("checks.json"):
        if named.fullmatch(path.parent.relative_to(folder).as_posix()):
            return json.loads(path.read_text())
    return []
