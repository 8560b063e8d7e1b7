"""Finds the right tool among thousands, by its words and, with a local model, by its meaning."""

from trunkline.broker.search.documents import Document, document
from trunkline.broker.search.semantic import SearchStatus, VectorStore
from trunkline.broker.search.stored_vectors import StoredVectors
from trunkline.broker.search.tool_search import ToolSearch

__all__ = ["Document", "SearchStatus", "StoredVectors", "ToolSearch", "VectorStore", "document"]
