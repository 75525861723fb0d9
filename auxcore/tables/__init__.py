"""The one place where raw tables become network inputs, and targets become network targets."""

from auxcore.tables.encoder import TableEncoder
from auxcore.tables.targets import TargetScaler

__all__ = ["TableEncoder", "TargetScaler"]
