"""Indexes of format 1 open, whole, and give the answers that they gave when they were made.

Never make them again: a change that breaks this test needs a migration.
"""

import json
import shutil
from pathlib import Path

import pytest

import cbir
from heads import colin, picture

FOLDER = Path(__file__).with_name("format_1")


def answers(index):
    located = cbir.locate(picture(level_mm=20), index, pixel_size_mm=1)
    hits = cbir.search(picture(level_mm=20), index, pixel_size_mm=1, where="age > 5")
    return {
        "scans": [[scan.name, scan.patient, scan.slices, scan.metadata] for scan in index.scans],
        "located": [located.reference, located.slice],
        "hits": [[hit.volume, hit.slice] for hit in hits],
    }


@pytest.mark.parametrize("method", ["dense", "orb"])
def test_an_index_of_format_1(method, tmp_path):
    index = cbir.Index(shutil.copytree(FOLDER / method, tmp_path / "index"))
    expected = json.loads((FOLDER / "answers.json").read_text())[method]
    index.check()
    assert answers(index) == expected
    assert index.add(colin().slicer[:, :, 3::5], name="new").added == ["new"]
    index.remove("new")
    index.compact()
    assert answers(index) == expected
