"""Conversions between the objects and files that users hold and plain sections."""
