"""Scans in the store: what is kept of each, and how it gets there."""
