from dataclasses import replace

import duckdb
import nibabel as nib
import pytest

import cbir
from cbir.archive.ingest import Ingest
from cbir.data import MODEL
from heads import colin, person, picture, save


def test_a_scan_is_not_added_twice_under_any_name(scratch_index, scans, tmp_path):
    turned = save(person(1).as_reoriented([[1, -1], [0, 1], [2, -1]]), tmp_path / "other name.nii")
    report = scratch_index.add([scans / "b.nii.gz", turned])
    assert (report.added, sorted(report.already_there)) == ([], ["a", "b"])


def test_a_rerun_reads_only_files_that_have_changed(tmp_path, monkeypatch):
    index, path = (
        cbir.Index(tmp_path / "index"),
        save(colin().slicer[:, :, ::4], tmp_path / "head.nii"),
    )
    index.add(path)
    with monkeypatch.context() as patch:
        patch.delattr(Ingest, "__call__")
        assert index.add(path).already_there == ["head"]
    report = index.add(save(colin().slicer[:, :, 1::4], path))
    assert "replace" in report.notes[0]
    assert len(index.scans) == 1


def test_equal_names_are_told_apart(tmp_path):
    for seed, folder in enumerate(["ann", "bob"], 1):
        save(person(seed).slicer[:, :, ::4], tmp_path / f"in/{folder}/T1.nii.gz")
    (tmp_path / "table.csv").write_text("file,age\nbob/T1.nii.gz,2\nann\\T1.nii.gz,1\n")
    index = cbir.Index(tmp_path / "index")
    index.add(tmp_path / "in", metadata=tmp_path / "table.csv")
    assert [(scan.name, scan.metadata["age"]) for scan in index.scans] == [
        ("T1", "1"),
        ("bob_T1", "2"),
    ]


def test_a_further_plane_joins_its_volume(scratch_index, scans):
    assert scratch_index.add(scans / "a.nii.gz", planes=["axial", "coronal"]).added == ["a"]
    assert scratch_index.scans[0].planes == {"axial": 91, "coronal": 109}
    assert [hit.volume for hit in cbir.search(picture("coronal", -20), scratch_index)] == ["a"]


def test_a_thick_stack_is_indexed_in_its_own_plane(tmp_path):
    index = cbir.Index(tmp_path)
    index.add([colin().slicer[:, ::3], colin()])
    assert [list(scan.planes) for scan in index.scans] == [["coronal"], ["axial"]]


def test_remove_erases_a_scan_from_the_disk(scratch_index):
    archive = scratch_index.archive
    entry = archive.stacks.entries["wide", "axial"]
    traces = [
        archive.reference(entry).descriptors[900:904].tobytes(),
        archive.previews(entry).tobytes()[-9000:-8800],
        archive.read(entry, "appearance").tobytes()[300_000:300_400],
    ]

    def on_disk():
        content = b"".join(path.read_bytes() for path in scratch_index.path.iterdir())
        return [trace in content for trace in traces]

    before = {hit.volume: hit.to_dict() for hit in cbir.search(picture(), scratch_index)}
    assert all(on_disk())
    scratch_index.remove("wide")
    assert not any(on_disk())
    assert "Hydrocephalus" not in str(
        duckdb.sql(f"FROM '{scratch_index.path}/*.metadata.parquet'").fetchall()
    )
    scratch_index.check()
    del before["wide"]
    assert {hit.volume: hit.to_dict() for hit in cbir.search(picture(), scratch_index)} == before


def test_removing_an_unknown_name_removes_nothing(scratch_index):
    with pytest.raises(cbir.UsageError, match="did you mean wide"):
        scratch_index.remove("a", "wid")
    assert len(scratch_index.scans) == 6


def test_an_emptied_index_takes_its_scans_back(scratch_index, scans):
    scratch_index.remove(*(scan.name for scan in scratch_index.scans))
    assert not cbir.search(picture(), scratch_index).hits
    assert scratch_index.add(scans / "a.nii.gz", planes="axial").added == ["a"]


def test_compact_changes_no_answer(scratch_index):
    scratch_index.add(person(5).slicer[:, :, ::4])
    before = cbir.search(picture(), scratch_index).to_dict()
    assert len(list(scratch_index.path.glob("*.segment"))) > 1
    scratch_index.compact()
    assert len(list(scratch_index.path.glob("*.segment"))) == 1
    assert cbir.search(picture(), scratch_index).to_dict() == before


def test_damaged_descriptors_give_an_error_and_no_answer(scratch_index):
    for path in scratch_index.path.glob("*.segment"):
        content = bytearray(path.read_bytes())
        content[5000::5000] = bytes(255 - b for b in content[5000::5000])
        path.write_bytes(content)
    with pytest.raises(cbir.StoreError, match="damaged"):
        cbir.search(picture(), scratch_index)
    with pytest.raises(cbir.StoreError, match="damaged"):
        scratch_index.check()


def test_an_index_is_queried_with_its_own_weights(index, monkeypatch, tmp_path):
    assert index.archive.method.weights == MODEL.read_bytes()
    monkeypatch.setattr("cbir.localisation.dense.shipped", None)
    assert cbir.locate(picture(), cbir.Index(index.path)).confident
    model = index.archive.model
    other = model.replace(calibration=replace(model.calibration, stack_share=1))
    (tmp_path / "other.model").write_bytes(other.content)
    with pytest.raises(cbir.UsageError, match="other weights"):
        cbir.locate(picture(), index, weights=tmp_path / "other.model")


def test_a_plane_added_from_a_copy_with_another_header_is_placed_rightly(tmp_path):
    shifted = colin().affine.copy()
    shifted[1, 3] += 40
    index = cbir.Index(tmp_path)
    index.add(colin())
    index.add(nib.Nifti1Image(colin().get_fdata(), shifted), planes="coronal")
    assert cbir.search(picture("coronal", -21), index)[0].slice == pytest.approx(52, abs=2)


def test_bad_weights_make_no_index(tmp_path):
    with pytest.raises(cbir.InputError, match="weights"):
        cbir.Index(tmp_path / "index", weights=__file__).add(colin())
    assert not (tmp_path / "index").exists()


def test_a_plane_is_not_added_from_a_copy_whose_slices_run_the_other_way(scratch_index):
    mirrored = person(1).as_reoriented([[0, -1], [1, 1], [2, 1]])
    report = scratch_index.add(mirrored, planes="sagittal")
    assert "add further planes from" in report.skipped[0].cause
    assert list(scratch_index.scans[0].planes) == ["axial"]


def test_adding_a_moved_archive_again_mends_its_paths(tmp_path):
    index = cbir.Index(tmp_path / "index")
    index.add(save(colin().slicer[:, :, ::4], tmp_path / "old/head.nii"))
    (tmp_path / "old").rename(tmp_path / "new")
    assert index.add(tmp_path / "new").already_there == ["head"]
    assert cbir.search(picture(), index)[0].file == str(tmp_path / "new/head.nii")


def test_the_mark_of_an_atlas_can_be_taken_away(scratch_index):
    scratch_index.add(colin())
    assert scratch_index.archive.scan("colin").is_atlas
    scratch_index.add(colin(), atlas=False)
    assert cbir.search(picture(), scratch_index)[0].volume == "colin"


def test_a_mistyped_path_leaves_no_index(tmp_path):
    assert "does not exist" in cbir.Index(tmp_path / "index").add(tmp_path / "no").failed[0].cause
    assert not (tmp_path / "index").exists()
