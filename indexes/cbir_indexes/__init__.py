"""The store: immutable FAISS segments and a catalogue for DuckDB. It knows nothing of MRI.

Read a commit with `snapshot.Snapshot`, and make the next one with `writer.Writer`.
docs/index-format.md describes the files.
"""
