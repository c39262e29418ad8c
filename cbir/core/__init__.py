"""Geometry, images, errors, progress and workers: what every other layer stands on."""
