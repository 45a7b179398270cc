"""Puts the parts together, and runs them."""

from kubefront.gateway.embedding import Embedding
from kubefront.gateway.gateway import Gateway, embed
from kubefront.gateway.process import serve
from kubefront.gateway.trial import explain, validate

__all__ = ["Embedding", "Gateway", "embed", "explain", "serve", "validate"]
