"""Save, test and export the SMTP server's settings, for the page, REST and the setup file."""

from typing import Any

from trunkline import mail
from trunkline.core import Core
from trunkline.egress.urls import parse_url
from trunkline.errors import NotFound, Problem
from trunkline.identity import Person, audit
from trunkline.identity.names import clean_email
from trunkline.mail import Encryption, Mail, Server, smtp
from trunkline.provisioning.redaction import Placeholders
from trunkline.store import Tx

KEYS: dict[str, Any] = {
    "host": str,
    "port": int,
    "encryption": Encryption,
    "sender": str,
    "username": str,
    "password": str,
}
USUAL_PORTS = {"starttls": 587, "tls": 465, "none": 25}


def apply(tx: Tx, given: dict[str, Any]) -> list[str]:
    """Save the keys that are given, keep the others, and return those that changed."""
    tx.lock(mail.server.scope)
    saved = mail.server.read(tx)
    wanted = _checked(given, saved)
    if changed := [key for key in KEYS if getattr(wanted, key) != getattr(saved, key, "")]:
        mail.server.write(tx, wanted)
        mail.note_trouble(tx, None)
        audit.record(tx, "set the mail server", wanted.host, ", ".join(changed))
    return changed


def export(tx: Tx, placeholders: Placeholders) -> dict[str, Any]:
    if (saved := mail.server.read(tx)) is None:
        return {}
    values = {key: getattr(saved, key) for key in KEYS if getattr(saved, key)}
    return values | ({"password": placeholders.new("mail", "password")} if saved.password else {})


def remove(tx: Tx) -> None:
    if saved := mail.server.read(tx):
        mail.server.clear(tx)
        mail.note_trouble(tx, None)
        audit.record(tx, "removed the mail server", saved.host)


def required(tx: Tx) -> Server:
    if saved := mail.server.read(tx):
        return saved
    raise NotFound("No mail server is set up.")


async def test(core: Core, admin: Person) -> str:
    """Send the admin a mail now. Return a sentence on the result, or raise why it failed."""
    server, public_url = await core.db.read(required), (await core.settings()).public_url
    text = f"Trunkline at {public_url} can send mail."
    await smtp.deliver(
        core.egress, server, Mail(admin.email or "", "A test from Trunkline", text), public_url
    )
    await core.db.write(mail.note_trouble, None)
    return f"{server.host} accepted a mail to {admin.email}."


def _checked(given: dict[str, Any], saved: Server | None) -> Server:
    values = {key: getattr(saved, key, None) for key in KEYS} | given
    host, port_in_host = _host(values["host"] or "")
    port = port_in_host or _port(values["port"])
    encryption: Encryption = values["encryption"] or ("tls" if port == 465 else "starttls")
    port = port or USUAL_PORTS[encryption]
    username = (values["username"] or "").strip()
    password = (values["password"] or "") if username else ""
    if not (username + password).isprintable():
        raise Problem("The user name or password holds a line break.", field="password")
    if given.get("password") and not username:
        raise Problem("Enter the user name that goes with the password.", field="username")
    if username and not password:
        raise Problem("Enter the password, or leave the user name empty.", field="password")
    # Otherwise an admin could have the saved password sent to a server of their own.
    moved = saved and (host, port, encryption) != (saved.host, saved.port, saved.encryption)
    if password and moved and not given.get("password"):
        raise Problem("Enter the password again, since the server has changed.", field="password")
    return Server(
        host=host,
        port=port,
        encryption=encryption,
        sender=_sender(values["sender"] or ""),
        username=username,
        password=password,
    )


def _host(text: str) -> tuple[str, int | None]:
    """Read a host as people paste it, perhaps with a scheme or a port."""
    name = text.strip().rpartition("://")[2]
    if name.count(":") > 1 and "[" not in name:
        name = f"[{name}]"
    try:
        url = parse_url(f"http://{name}")
    except Problem:
        raise Problem("Enter the server's name, such as smtp.example.com.", field="host") from None
    return url.raw_host or "", url.explicit_port


def _port(value: object) -> int | None:
    text = "" if value is None else str(value).strip()
    if text and not (text.isdecimal() and len(text) <= 5 and 0 < int(text) < 2**16):
        raise Problem("The port is a number from 1 to 65535.", field="port")
    return int(text) if text else None


def _sender(text: str) -> str:
    """Return the address in `name@example.com` or `Name <name@example.com>`."""
    try:
        return clean_email(text.rpartition("<")[2].strip().removesuffix(">"))
    except Problem:
        raise Problem("Enter the address that mail comes from.", field="sender") from None
