"""What decides a search by appearance, on the strokes of a manifest of pictures.

A third of the people ask, and the rest are the archive. A hit is worth the Dice of its lesion and
the query's, and the gain of the top five runs from 0, for random hits, to 100, for the best five.

For transfer, pass as --weights a Model that `cbir train` made from a manifest without the strokes.
"""

import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

import cbir
import corpus
from cbir.archive import schema
from cbir.archive.archive import Archive
from cbir.io.manifest import read_manifest
from cbir.model.appearance_cells import LESION, TISSUE
from corpus import report

VISIBLE_PIXELS, TOP, MARKED = 500, 5, 10
RELEVANT_DICE = 0.2


@cache
def mask_of(row) -> np.ndarray:
    return cv2.imread(str(row.mask), 0) > 0 if row.mask else np.zeros(1, bool)


@cache
def worth(query, hit) -> float:
    if not hit.mask or hit.columns["plane"] != query.columns["plane"]:
        return 0.0
    ours, theirs = mask_of(query), mask_of(hit)
    sides = [theirs] if query.columns["plane"] == "sagittal" else [theirs, theirs[:, ::-1]]
    return 2 * max(np.count_nonzero(ours & side) for side in sides) / (ours.sum() + theirs.sum())


def in_plane(query, archive: list) -> list:
    return [row for row in archive if row.columns["plane"] == query.columns["plane"]]


def gain(asked: list, archive: list, rank) -> float:
    sums = np.zeros(3)
    for query in asked:
        every = sorted(worth(query, row) for row in in_plane(query, archive))
        found = sum(worth(query, hit) for hit in rank(query)[:TOP]) / TOP
        sums += found, np.mean(every), np.mean(every[-TOP:])
    return 100 * (sums[0] - sums[1]) / (sums[2] - sums[1])


def altered(index: cbir.Index, change):
    """Make the index's stored descriptors read as `change(entry, read)`."""
    read = Archive.read

    def instead(archive, entry, name):
        if name != schema.APPEARANCE or read(archive, entry, name) is None:
            return read(archive, entry, name)
        return change(entry, lambda other: read(archive, other, name).copy())

    return patch.object(type(index.archive), "read", instead)


def shuffled(index: cbir.Index, columns):
    """Return the change that gives each stack some columns of another in its plane."""
    rng, planes, swapped = np.random.default_rng(0), index.archive.stacks.planes, {}
    for plane in sorted(set(planes)):
        entries = np.flatnonzero(planes == plane)
        swapped |= zip(entries.tolist(), rng.permutation(entries).tolist(), strict=True)

    def change(entry, read):
        cells = read(entry)
        cells[..., columns] = read(swapped[entry])[..., columns]
        return cells

    return change


def ablation(asked: list, archive: list, index: cbir.Index, rank) -> None:
    def scattered(entry, read):
        cells = read(entry)
        return np.random.default_rng(entry).permutation(cells)

    with altered(index, scattered):
        found = gain(asked, archive, lambda query: rank(query, exhaustive=True))
    report("shuffled among their positions", gain=found)
    for what, columns in {
        "all": slice(None),
        "weights": 0,
        "vectors": np.r_[LESION, TISSUE],
    }.items():
        with altered(index, shuffled(index, columns)):
            found = gain(asked, archive, lambda query: rank(query, exhaustive=True))
        report(f"shuffled among scans: {what}", gain=found)


def feedback(what: str, asked: list, archive: list, rank, is_relevant, **options) -> None:
    """Mark the first ten hits, and count the misses among the best ten of the others."""
    misses = np.zeros(3)
    for query in asked:
        before = rank(query, top=2 * MARKED, **options)
        seen = before[:MARKED]
        like = [row.path.stem for row in seen if is_relevant(query, row)]
        unlike = [row.path.stem for row in seen if not is_relevant(query, row)]
        after = rank(query, top=2 * MARKED, like=like, unlike=unlike, **options)
        lists = ([row for row in hits if row not in seen][:MARKED] for hits in (before, after))
        left = sum(is_relevant(query, row) for row in archive if row not in seen)
        misses[2] += max(MARKED - left, 0)
        misses[:2] += [sum(not is_relevant(query, row) for row in hits) for hits in lists]
    before, after, least = 100 * misses / MARKED / len(asked)
    cut = 100 - 100 * after / before
    report(f"feedback: {what}", misses=before, after=after, cut=cut, least_possible=least)


def by_dino(archive: list):
    import dino

    vector = cache(lambda row: dino.embed([cv2.imread(str(row.path), 0)])[0])
    return lambda query: sorted(in_plane(query, archive), key=lambda r: -vector(query) @ vector(r))


def searcher(archive: list, folder: Path, weights: str):
    index, by_name = cbir.Index(folder, weights=weights or None), {r.path.stem: r for r in archive}
    index.add([row.path for row in archive])

    def rank(query, **options) -> list:
        return [by_name[hit.volume] for hit in cbir.search(query.path, index, **options)]

    return index, rank


def apart(rows: list, name: str) -> tuple[list, list]:
    rows = [row for row in rows if row.columns["set"] == name]
    askers = set(sorted({row.subject for row in rows})[::3])
    return [r for r in rows if r.subject in askers], [r for r in rows if r.subject not in askers]


def has_one_finding(query, row) -> bool:
    return query.columns["finding"] == row.columns["finding"]


def tumours(asked: list, archive: list, folder: Path, weights: str) -> None:
    index, rank = searcher(archive, folder, weights)
    feedback("tumour type", asked, archive, rank, has_one_finding, scope="brain")
    with altered(index, shuffled(index, np.r_[LESION, TISSUE])):
        right = [
            has_one_finding(q, hit)
            for q in asked
            for hit in rank(q, scope="brain", exhaustive=True)
        ]
    chance = np.mean([has_one_finding(q, row) for q in asked for row in archive])
    report(
        "tumour type, vectors shuffled among scans",
        precision_at_10=100 * np.mean(right),
        chance=100 * chance,
    )


def main(folder: Path) -> None:
    options = corpus.arguments(__doc__, weights="", parts="ablation,feedback,tumours,dino")
    rows = read_manifest(options.manifest, options.split)
    asked, archive = apart(rows, "strokes")
    asked = [row for row in asked if mask_of(row).sum() >= VISIBLE_PIXELS]
    index, rank = searcher(archive, folder / "strokes", options.weights)
    for exhaustive in (False, True):
        found = gain(asked, archive, lambda query, e=exhaustive: rank(query, exhaustive=e))
        report("stroke site", exhaustive=exhaustive, queries=len(asked), gain=found)
    if "dino" in options.parts:
        report("stroke site by DINOv2-small", gain=gain(asked, archive, by_dino(archive)))
    if "ablation" in options.parts:
        ablation(asked, archive, index, rank)
    if "feedback" in options.parts:
        feedback("stroke site", asked, archive, rank, lambda q, row: worth(q, row) > RELEVANT_DICE)
    if "tumours" in options.parts:
        tumours(*apart(rows, "tumours"), folder / "tumours", options.weights)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
