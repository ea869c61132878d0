"""Heads convert the encoders' output to logits. These exports are the public API for custom heads (docs/heads.md)."""

from hopline.config.base import Section
from hopline.train.heads.base import FieldHead, Head, Shape

__all__ = ["FieldHead", "Head", "Section", "Shape"]
