"""`trunkline invite` shows how it read a list, and invites only those who are on it."""

import io

import pytest

from trunkline.identity import accounts

ROWS = "Name, Manager email, Email\r\nEd Lee, boss@z.example, ed@z.example\r\n"


async def test_a_list_is_shown_and_its_managers_are_not_invited(trunkline, world):
    ran = await trunkline("invite", "--json", stdin=ROWS)
    assert "Ed Lee <ed@z.example>" in ran.err
    assert [row["email"] for row in ran.json] == ["ed@z.example"]
    assert (await world.db.read(accounts.find, "ed@z.example")).name == "Ed Lee"
    assert await world.db.read(accounts.find, "boss@z.example") is None


async def test_a_dry_run_invites_nobody(trunkline, world):
    ran = await trunkline("invite", "--dry-run", "--json", stdin=ROWS)
    assert ran.json == [{"name": "Ed Lee", "email": "ed@z.example"}]
    assert await world.db.read(accounts.find, "ed@z.example") is None


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("", 1)])
async def test_a_list_pasted_at_a_terminal_waits_for_a_yes(
    trunkline, world, monkeypatch, answer, code
):
    class Terminal(io.StringIO):
        """Gives the list that was pasted before Ctrl-D."""

        def isatty(self):
            return True

        def read(self, size=-1):
            return ROWS

    terminal = Terminal()
    monkeypatch.setattr("trunkline.cli.people.sys", type("Sys", (), {"stdin": terminal}))
    await trunkline("invite", stdin=answer + "\n", code=code)
    assert (await world.db.read(accounts.find, "ed@z.example") is not None) == (code == 0)
