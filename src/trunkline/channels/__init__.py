"""The assistant in chat apps, and the registry of those apps.

To add one:

1. Add its member to `policy.Surface`. Every connector is then off for it, until an admin says so.
2. Give it a folder here, with a subclass of `Channel` and the `setup.html` of its admin page.
3. List the class in `CHANNELS`.
4. If an environment variable should be able to override its API address, add an entry to
   `settings._CHAT_APP_VARIABLES`, keyed by the surface's value.

The pages, REST, surface labels, webhook route and background jobs all follow from `CHANNELS`.
"""

from typing import Any

from trunkline.channels.channel import Channel
from trunkline.channels.slack import Slack
from trunkline.channels.telegram import Telegram
from trunkline.channels.whatsapp import WhatsApp

CHANNELS: tuple[type[Channel[Any]], ...] = (Telegram, WhatsApp, Slack)
