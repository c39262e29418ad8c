"""`cbir serve`: one page and a JSON API over the Python API. docs/viewer.md is the guide."""
