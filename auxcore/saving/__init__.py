"""Model files: safetensors, with a JSON description in the header. The format is in docs/model-files.md."""

from auxcore.saving.files import FORMAT_VERSION, ModelFileError, load, read_metadata, save

__all__ = ["FORMAT_VERSION", "ModelFileError", "load", "read_metadata", "save"]
