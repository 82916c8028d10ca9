"""Adapters for inference engines, and the parts that they share.

Importing this package imports no engine and no torch; its modules import what they need.
"""


class UnsupportedError(ValueError):
    """The model or the request has state that the cache could not restore exactly."""
