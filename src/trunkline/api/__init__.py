"""The REST API under `/api`."""

from trunkline.api.endpoint import Endpoint

__all__ = ["Endpoint"]
