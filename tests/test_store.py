import json
import tempfile
from pathlib import Path

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cbir_indexes import writer
from cbir_indexes.errors import StoreError
from cbir_indexes.segment import Entry, Layout
from cbir_indexes.snapshot import Snapshot
from cbir_indexes.writer import writing


def entry(seed, kind="bytes"):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 40))
    vectors = (
        rng.random((count, 8), np.float32)
        if kind == "floats"
        else rng.integers(0, 256, (count, 8), np.uint8)
    )
    codes = rng.integers(0, 256, (5, 4), np.uint8)
    return Entry(
        vectors,
        rng.integers(0, 2**62, count),
        codes,
        np.arange(5),
        [rng.bytes(seed % 7), rng.bytes(33)],
    )


def make(folder, seeds, kind="bytes"):
    with writing(folder) as draft:
        if draft.is_new:
            draft.create(Layout(kind, 4, 300))
            draft.commit()
        numbers = {draft.add(entry(seed, kind)): seed for seed in seeds}
        draft.commit()
    return numbers


steps = st.one_of(
    st.lists(st.integers(0, 10_000), max_size=3), st.sampled_from(["remove", "compact"])
)


@settings(max_examples=12)
@given(st.sampled_from(["bytes", "bits", "floats"]), st.lists(steps, max_size=5))
def test_any_history_leaves_just_what_was_added_and_not_removed(kind, history):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        live = make(folder, [1, 2], kind)
        for step in history:
            if isinstance(step, list):
                live |= make(folder, step, kind)
                continue
            with writing(folder) as draft:
                if step == "remove" and live:
                    draft.database.execute("DELETE FROM entries WHERE entry = ?", [min(live)])
                    del live[min(live)]
                draft.commit(compact=step == "compact")
        snapshot = Snapshot(folder)
        snapshot.check()
        assert set(snapshot.extents) == set(live)
        assert len(list(folder.glob("*.data"))) == len(snapshot.segments)
        for number, seed in live.items():
            expected, (vectors, ids) = entry(seed, kind), snapshot.read(number)
            assert (vectors == expected.vectors).all()
            assert (ids == expected.ids).all()
            assert [snapshot.blob(number, i) for i in (0, 1)] == expected.blobs
            everyone = np.ones(max(live) + 1, bool)
            assert (
                snapshot.tally(expected.codes, expected.lists, np.ones(5), 0.5, everyone)[number]
                == 5
            )


def test_the_filter_applies_inside_the_search(tmp_path):
    make(tmp_path, [5, 5, 5])
    votes = Snapshot(tmp_path).tally(
        entry(5).codes, np.arange(5), np.ones(5), 1, np.array([True, False, True])
    )
    assert votes.tolist() == [5, 0, 5]


def test_adding_one_at_a_time_keeps_few_segments(tmp_path, monkeypatch):
    for seed in range(12):
        make(tmp_path, [seed])
    assert len(Snapshot(tmp_path).segments) <= 4
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 1)
    before = len(Snapshot(tmp_path).segments)
    make(tmp_path, [99])
    assert len(Snapshot(tmp_path).segments) == before + 1


def test_segments_are_plain_faiss_files(tmp_path):
    make(tmp_path, [3], "floats")
    stored = faiss.read_index(str(next(tmp_path.glob("*.vectors.faiss"))))
    assert (stored.reconstruct_n() == entry(3, "floats").vectors).all()


def test_a_snapshot_outlives_the_commit_that_deletes_its_files(tmp_path):
    make(tmp_path, [3])
    old = Snapshot(tmp_path)
    with writing(tmp_path) as draft:
        draft.database.execute("DELETE FROM entries")
        draft.commit()
    assert old.is_stale()
    assert (old.read(0)[0] == entry(3).vectors).all()
    assert old.rows("SELECT count(*) FROM entries") == [(1,)]


@pytest.mark.parametrize(
    "pattern", ["*.vectors.faiss", "*.lists.faiss", "*.data", "*.duckdb", "index.json"]
)
@pytest.mark.parametrize("harm", ["start", "middle", "cut", "empty", "delete"])
def test_damage_is_an_error(tmp_path, pattern, harm):
    make(tmp_path, [3, 4, 5])
    path = next(tmp_path.glob(pattern))
    content = bytearray(path.read_bytes())
    content[9 if harm == "start" else len(content) // 2] ^= 0x55
    path.write_bytes({"cut": content[:-9], "empty": b""}.get(harm, content))
    if harm == "delete":
        path.unlink()
    with pytest.raises(StoreError, match=r"damaged|not an index"):
        Snapshot(tmp_path).check()


def test_a_lost_pointer_does_not_cost_the_segments(tmp_path):
    make(tmp_path, [3])
    (tmp_path / "index.json").unlink()
    with pytest.raises(StoreError, match="damaged"):
        make(tmp_path, [4])
    assert len(list(tmp_path.glob("*.data"))) == 1


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "index.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(StoreError, match="upgrade cbir"):
        Snapshot(tmp_path)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("")
    with pytest.raises(StoreError, match="not empty"):
        make(tmp_path, [1])
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
