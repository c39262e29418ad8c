"""The `cbir` command and the viewer. They parse, call the Python API, and present."""
