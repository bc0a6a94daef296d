"""Maskers say what the features of an input are, and what takes the place of a hidden one."""

from cuexplain.explain.maskers.image import Image
from cuexplain.explain.maskers.tables import Independent, Partition
from cuexplain.explain.maskers.text import Text

__all__ = ["Image", "Independent", "Partition", "Text"]
