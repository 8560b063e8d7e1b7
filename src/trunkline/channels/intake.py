"""Takes in a verified delivery. Only a linked person's message ever gets as far as the model."""

from typing import Any

from trunkline.channels import codes, health, inbox, links, outbox, tallies
from trunkline.channels.channel import Account, Bounce, Channel, Message, Setup
from trunkline.channels.links import Link
from trunkline.channels.outbox import Content
from trunkline.clock import HOUR
from trunkline.identity import accounts
from trunkline.policy import Surface
from trunkline.store import Tx, jobs

TELL_STRANGER = "channel.tell_stranger"  # a job
REDELIVERY_SECONDS = 8 * 24 * HOUR  # WhatsApp repeats a delivery for up to seven days
GUESSES_AN_HOUR = 5

HOW_TO_LINK = "Get a code in Trunkline under Settings > Chat apps, and send it here."
HELP = (
    "Ask me about the services that you have connected. I can only read here.\n"
    "/new starts a new conversation, and /unlink ends the link."
)


def receive(tx: Tx, channel: Channel[Any], setup: Setup, items: list[Message | Bounce]) -> None:
    surface = channel.surface
    links.lock(tx, surface)
    for item in items:
        if tallies.add(tx, "delivery", setup.bot_id, item.id, lasting=REDELIVERY_SECONDS) > 1:
            continue
        if isinstance(item, Bounce):
            outbox.hold_bounced(tx, item)
            if item.for_everyone:
                health.note_trouble(tx, surface, item.reason)
            continue
        health.note_message(tx, surface)
        if link := _link_of(tx, surface, item):
            _from_person(tx, link, item)
        else:
            _from_stranger(tx, surface, item)


def command_in(message: Message) -> str | None:
    """Only a message that is nothing else: `/gmail any news?` is a question."""
    text = message.text.strip().lower().partition("@")[0]
    return text if text.startswith("/") and not message.forwarded else None


def _link_of(tx: Tx, channel: Surface, message: Message) -> Link | None:
    known = (
        links.of_account(tx, channel, id) for id in (message.account.id, message.former_id) if id
    )
    return next(filter(None, known), None)


def _from_person(tx: Tx, link: Link, message: Message) -> None:
    if command_in(message) == "/unlink":
        links.unlink(tx, link.channel, link.person_id)
        _tell(tx, link.channel, message.account, "This chat is no longer linked.")
        return
    links.note_message(tx, link, message.account, message.sent_at)
    outbox.release(tx, link)
    if codes.found_in(message.text, introduced=True):
        owner = accounts.get(tx, link.person_id).label
        note = f"This chat is already linked to {owner}. To change that, send /unlink first."
        outbox.add(tx, link, Content(note))
    elif not inbox.add(tx, link, message) and tallies.add(tx, "full", link.id, lasting=60) == 1:
        note = f"{inbox.MOST_WAITING} of your messages are waiting, so I am skipping new ones."
        outbox.add(tx, link, Content(f"{note} Send them again once I have caught up."))


def _from_stranger(tx: Tx, channel: Surface, message: Message) -> None:
    account = message.account
    code = codes.found_in(message.text)
    if code is None:
        if tallies.add(tx, "greeting", channel, account.id, lasting=HOUR) == 1:
            _tell(tx, channel, account, f"This assistant is private. {HOW_TO_LINK}")
        return
    guesses = tallies.add(tx, "guess", channel, account.id, lasting=HOUR)
    if guesses > GUESSES_AN_HOUR:
        if guesses == GUESSES_AN_HOUR + 1:
            _tell(tx, channel, account, "That is too many codes. Try again in an hour.")
        return
    person_id = codes.redeem(tx, channel, code)
    person = accounts.get(tx, person_id) if person_id else None
    if person and person.active:
        link = links.add(tx, channel, person.id, account)
        outbox.add(tx, link, Content(f"This chat is now linked to {person.label}.\n\n{HELP}"))
    else:
        _tell(tx, channel, account, f"That code is wrong, used or expired. {HOW_TO_LINK}")


def _tell(tx: Tx, channel: Surface, account: Account, text: str) -> None:
    jobs.enqueue(tx, TELL_STRANGER, {"channel": channel, "text": text}, secret=account.id)
