"""`python -m conformance [WORD ...]` runs every scenario, or those whose label has such a word."""

import asyncio
import os
import shutil
import sys
from collections import Counter

from conformance import driver, stage
from conformance.suite import EXTENSION, RESULTS, Scenario, Suite, find_node

REVISIONS = ("2025-11-25", "2026-07-28")
MEASURES_TIME = "sse-retry"
EXTENSIONS = (
    "auth/client-credentials-basic",
    "auth/client-credentials-jwt",
    "auth/enterprise-managed-authorization",
)


async def as_client(suite):
    scenarios = [each for revision in REVISIONS for each in await suite.listed("client", revision)]
    names = {scenario.name for scenario in scenarios}
    scenarios += [s for s in await suite.listed("client", "2025-03-26") if s.name not in names]
    scenarios += [Scenario("client", EXTENSION, name) for name in EXTENSIONS]
    turns = asyncio.Semaphore(min(os.cpu_count() or 1, 4))

    async def run(scenario):
        async with turns:
            await suite.run(scenario, "--command", command)

    scenarios = suite.chosen(scenarios)
    async with driver.command() as command:
        await asyncio.gather(*(run(s) for s in scenarios if s.name != MEASURES_TIME))
        await asyncio.gather(*(run(s) for s in scenarios if s.name == MEASURES_TIME))


async def as_server(suite):
    for revision in REVISIONS:
        if scenarios := suite.chosen(await suite.listed("server", revision)):
            async with stage.gateway(revision) as url:
                for scenario in scenarios:
                    await suite.run(scenario, "--url", url)


async def as_authorization_server(suite):
    if scenarios := suite.chosen(await suite.listed("authorization", REVISIONS[-1])):
        async with stage.authorization_server() as (arguments, consent):
            await suite.run_together(scenarios, *arguments, on_line=consent)


async def main(words):
    suite = Suite(find_node(), words)
    shutil.rmtree(RESULTS, ignore_errors=True)
    for role in (as_server, as_authorization_server, as_client):
        await role(suite)
    counts = Counter(suite.verdicts)
    print(f"\n{counts['expected']} failed as conformance/expected_failures.toml says.")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] or not counts else 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:])))
