"""Readers, which all return a `Volume` or a `Slice`."""
