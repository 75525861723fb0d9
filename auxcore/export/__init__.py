"""Write a trained model as C source or as an ONNX file."""

from auxcore.export.c import to_c
from auxcore.export.onnx import to_onnx

__all__ = ["to_c", "to_onnx"]
