"""The store: immutable FAISS segments and a DuckDB catalogue. It knows vectors and ids, not MRI.

Read a commit with `snapshot.Snapshot`, and make the next one with `writer.Writer`.
docs/index-format.md describes the files.
"""
