"""The tables that describe scans. docs/index-format.md explains each column."""

from cbir.baselines.tissue import FEATURES

SCHEMA = f"""
CREATE TABLE settings (method TEXT, preprocess TEXT, weights BLOB, weights_sha256 TEXT, salt TEXT);
CREATE TABLE volumes (
    volume TEXT, patient TEXT, identity TEXT, fingerprint TEXT, source TEXT, is_atlas BOOLEAN,
    side_known BOOLEAN, geometry_from TEXT, placed_confidently BOOLEAN,
    to_atlas DOUBLE[], files TEXT[], files_plane TEXT, frame INTEGER);
CREATE TABLE stacks (
    entry BIGINT, volume TEXT, plane TEXT, affine DOUBLE[], positions DOUBLE[], width INTEGER,
    height INTEGER);
CREATE TABLE slices (
    entry BIGINT, slice INTEGER, descriptors INTEGER, level_mm FLOAT, ventricles_cm2 FLOAT,
    {", ".join(f"{name} FLOAT" for name in FEATURES)});
CREATE TABLE metadata (volume TEXT, name TEXT, value TEXT);
CREATE TABLE labels (volume TEXT, content BLOB);
CREATE TABLE stamps (volume TEXT, stamp TEXT);
"""
BY_ENTRY = ("slices", "entries", "stacks")
BY_VOLUME = ("metadata", "labels", "stamps", "volumes")
