"""Meta's WhatsApp Cloud API."""

from trunkline.channels.whatsapp.number import WhatsApp

__all__ = ["WhatsApp"]
