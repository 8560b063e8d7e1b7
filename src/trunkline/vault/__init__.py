"""The only place that encrypts and decrypts."""

from trunkline.vault.keys import generate_key, load_keys, read_key_file, write_key_file
from trunkline.vault.sealing import Vault, WrongKey
from trunkline.vault.secrets import digest, new_secret

__all__ = [
    "Vault",
    "WrongKey",
    "digest",
    "generate_key",
    "load_keys",
    "new_secret",
    "read_key_file",
    "write_key_file",
]
