"""Weights in from scikit-learn and PyTorch, and out to PyTorch."""

from auxcore.interop.pytorch import from_torch, to_torch
from auxcore.interop.scikit_learn import from_sklearn

__all__ = ["from_sklearn", "from_torch", "to_torch"]
