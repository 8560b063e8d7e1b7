"""Host products that embed Trunkline: their keys, their own people, and their connect links."""

from trunkline.apps.registry import App

__all__ = ["App"]
