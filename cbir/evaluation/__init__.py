"""Offline evaluation of any method: robustness, localisation and retrieval."""
