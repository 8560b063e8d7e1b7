"""Examines many catalog entries at once."""

import asyncio
from collections.abc import Callable, Sequence

from trunkline.connectors import catalog
from trunkline.core import Core
from trunkline.provisioning.doctor.examination import examine
from trunkline.provisioning.doctor.findings import Report
from trunkline.provisioning.doctor.subjects import Subject, of_entry

AT_ONCE = 16


async def examine_catalog(
    ids: Sequence[str], core: Core, progress: Callable[[str], None]
) -> dict[str, Report]:
    """With no ids, every entry. An unknown id is refused before anyone is contacted."""
    wanted = " ".join(ids).replace(",", " ").split() if ids else [e.id for e in catalog.entries()]
    subjects = {subject.connector.id: subject for subject in map(of_entry, wanted)}
    settings, turns = await core.settings(), asyncio.Semaphore(AT_ONCE)
    reports: dict[str, Report] = {}

    async def try_one(subject: Subject) -> None:
        async with turns:
            reports[subject.connector.id] = await examine(subject, settings, core.clock)
        progress(f"Tried {len(reports)} of {len(subjects)}")

    await asyncio.gather(*map(try_one, subjects.values()))
    return {entry_id: reports[entry_id] for entry_id in subjects}
