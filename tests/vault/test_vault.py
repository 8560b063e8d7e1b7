import stat

import pytest

from trunkline.connections.tables import connections
from trunkline.connectors.tables import connectors
from trunkline.core import open_core
from trunkline.errors import Problem
from trunkline.settings import Environment
from trunkline.vault import Vault, WrongKey, generate_key, load_keys

KEY, OTHER_KEY = generate_key(), generate_key()
COLUMN = connections.c.secret


def test_a_value_opens_only_in_its_own_place_and_with_its_own_key():
    vault = Vault([KEY])
    sealed = vault.seal(COLUMN, "row", "hunter2")
    assert b"hunter2" not in sealed
    assert vault.open(COLUMN, "row", sealed, str) == "hunter2"
    tampered = sealed[:-1] + bytes([sealed[-1] ^ 1])
    for opener, column, row, value in (
        (vault, COLUMN, "another row", sealed),
        (vault, connectors.c.secret, "row", sealed),
        (vault, COLUMN, "row", tampered),
        (Vault([OTHER_KEY]), COLUMN, "row", sealed),
    ):
        with pytest.raises(WrongKey):
            opener.open(column, row, value, str)


def test_the_first_key_seals_and_every_key_opens():
    both = Vault([OTHER_KEY, KEY])
    assert both.open(COLUMN, "row", Vault([KEY]).seal(COLUMN, "row", 1), int) == 1
    assert Vault([OTHER_KEY]).open(COLUMN, "row", both.seal(COLUMN, "row", 2), int) == 2


def test_a_fingerprint_ignores_the_order_of_keys_and_nothing_else():
    fingerprint = Vault([KEY]).fingerprint
    assert fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1})
    assert len({fingerprint({"a": value}) for value in (1, "1", True, [1], None)}) == 5


def test_the_key_file_is_made_once_and_for_its_owner_alone(tmp_path):
    key_file = tmp_path / "secret.key"
    assert load_keys(None, key_file) == load_keys(None, key_file)
    assert stat.S_IMODE(key_file.stat().st_mode) == 0o600
    assert list(tmp_path.iterdir()) == [key_file]


def test_a_short_key_is_refused(tmp_path):
    with pytest.raises(Problem, match="trunkline key generate"):
        load_keys("password", tmp_path / "secret.key")


async def test_a_wrong_key_stops_the_start(environment):
    with pytest.raises(WrongKey, match="TRUNKLINE_SECRET_KEY"):
        async with open_core(Environment(environment.data_dir, environment.database_url, KEY)):
            pass
