"""The native passes. They own the buffers and hand ranges of rows or units to threads."""
