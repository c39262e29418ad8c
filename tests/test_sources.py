"""An index follows its sources, and knows whose each scan is."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

import cbir
import dicoms
from heads import colin, person, picture, save, thick, values_of


@pytest.fixture
def index(tmp_path):
    return cbir.Index(tmp_path / "index")


def ann():
    return thick(person(1))


def bob():
    return thick(nib.Nifti1Image(values_of(person(2))[::-1], colin().affine))


def patients(index):
    return len({scan.patient for scan in index.scans})


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"IssuerOfPatientID": "A"}, {"IssuerOfPatientID": "B"}, 2),
        ({"PatientSex": "F"}, {"PatientSex": "M"}, 2),
        ({"PatientID": "REDACTED"}, {"PatientID": "REDACTED"}, 2),
        ({"PatientID": "N/A"}, {"PatientID": "N/A"}, 2),
        ({"PatientID": "ANON7F3A9C"}, {"PatientID": "ANON7F3A9C"}, 1),
        ({"PatientID": "Jos\u00e9"}, {"PatientID": "Jose\u0301"}, 1),
        ({"PatientSex": "F"}, {}, 1),
    ],
)
def test_headers_say_who_is_who(first, second, count, index, tmp_path):
    for name, head, tags in (("a", ann(), first), ("b", bob(), second)):
        series = dicoms.series(head, SpecificCharacterSet="ISO_IR 192", **tags)
        dicoms.write(series, tmp_path / "in" / name)
    assert len(index.add(tmp_path / "in").added) == 2
    assert patients(index) == count


@pytest.mark.parametrize("is_bids", [False, True])
def test_one_label_in_two_studies_is_two_people(is_bids, index, tmp_path):
    for study, head in (("a", ann()), ("b", bob())):
        save(head, tmp_path / "in" / study / ("sub-01/anat" * is_bids) / "sub-01_T1w.nii")
        description = json.dumps({"Name": "TODO: name of the dataset"})
        if is_bids:
            (tmp_path / "in" / study / "dataset_description.json").write_text(description)
    index.add(tmp_path / "in")
    assert patients(index) == 2


@pytest.mark.parametrize("tags", [{"PatientID": "other"}, {"AcquisitionNumber": 2}])
def test_two_scans_under_one_series_uid_are_not_interleaved(tags, index, tmp_path):
    first = dicoms.series(ann(), AcquisitionNumber=1)
    same = {"SeriesInstanceUID": first[0].SeriesInstanceUID, "AcquisitionNumber": 1} | tags
    dicoms.write(first, tmp_path / "in")
    dicoms.write(dicoms.series(person(2).slicer[:, :, 1::3], **same), tmp_path / "in", "OTHER")
    index.add(tmp_path / "in")
    assert sorted(scan.slices for scan in index.scans) == [30, 31]


def test_a_cds_previews_are_no_second_patient(index, tmp_path):
    dicoms.write(dicoms.series(ann()), tmp_path / "cd/DICOM")
    for number, pixels in enumerate(values_of(ann()).T):
        save((pixels[::-1, ::-1] // 6).astype(np.uint8), tmp_path / f"cd/IHE_PDI/{number:03}.jpg")
    index.add(tmp_path / "cd")
    assert patients(index) == 1


def test_a_corrected_voxel_size_replaces_the_entry(index, tmp_path):
    wrong = nib.Nifti1Image(values_of(ann()), ann().affine @ np.diag([1.15, 1.15, 1.15, 1]))
    (tmp_path / "t.csv").write_text("file,age\nhead.nii,40")
    index.add(save(wrong, tmp_path / "head.nii"), metadata=tmp_path / "t.csv")
    before = np.linalg.det(index.scans[0].to_atlas)
    report = index.add(save(ann(), tmp_path / "head.nii"))
    (scan,) = index.scans
    assert np.linalg.det(scan.to_atlas) / before == pytest.approx(1.15**3, rel=0.05)
    assert (scan.name, scan.metadata) == ("head", {"age": "40"})
    assert "replace" in report.notes[0]


def test_a_corrected_patient_id_is_followed(index, tmp_path):
    dicoms.write(dicoms.series(ann()), tmp_path / "in/a")
    dicoms.write(second := dicoms.series(bob()), tmp_path / "in/b")
    index.add(tmp_path / "in")
    assert patients(index) == 1
    for dataset in second:
        dataset.PatientID = "put right"
    dicoms.write(second, tmp_path / "in/b")
    index.add(tmp_path / "in")
    assert (len(index.scans), patients(index)) == (2, 2)


@pytest.mark.parametrize("change", ["defaced", "mirrored"])
def test_an_edited_copy_replaces_its_original(change, index, tmp_path):
    index.add(save(ann(), tmp_path / "head.nii"))
    values = values_of(ann()).copy()
    values[:, -18:, :8] = 0
    edited = values if change == "defaced" else values_of(ann())[::-1]
    report = index.add(save(nib.Nifti1Image(edited, ann().affine), tmp_path / "head.nii"))
    assert [scan.name for scan in index.scans] == ["head"]
    assert "replace" in report.notes[0]


def test_the_rest_of_a_series_completes_it(index, tmp_path):
    series = dicoms.series(ann())
    dicoms.write(series[:16], tmp_path / "in")
    index.add(tmp_path / "in")
    dicoms.write(series[16:], tmp_path / "in", "LATE")
    index.add(tmp_path / "in")
    assert [scan.slices for scan in index.scans] == [31]


def test_another_head_at_a_known_path_inherits_nothing(index, tmp_path):
    (tmp_path / "t.csv").write_text("file,patient,age\nhead.nii,p1,40")
    index.add(save(ann(), tmp_path / "head.nii"), metadata=tmp_path / "t.csv")
    index.add(save(bob(), tmp_path / "head.nii"))
    old, new = index.scans
    assert (old.source, old.patient, old.metadata) == ("", "p1", {"age": "40"})
    assert (new.source, new.metadata) == (str(tmp_path / "head.nii"), {})
    assert new.patient != "p1"


def test_every_path_of_identical_files_is_kept(index, tmp_path):
    save(ann(), tmp_path / "old/a.nii")
    index.add(tmp_path / "old")
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    (tmp_path / "t.csv").write_text("file,age\nnew/a.nii,40")
    index.add(tmp_path / "new", metadata=tmp_path / "t.csv")
    shutil.rmtree(tmp_path / "old")
    index.add(tmp_path / "new")
    hit = cbir.search(picture(), index)[0]
    assert (hit.file, hit.metadata) == (str(tmp_path / "new/a.nii"), {"age": "40"})


def test_a_renamed_series_is_followed(index, tmp_path):
    dicoms.write(dicoms.series(ann()), tmp_path / "old")
    index.add(tmp_path / "old")
    index.add((tmp_path / "old").rename(tmp_path / "new"))
    assert cbir.search(picture(), index)[0].file.startswith(str(tmp_path / "new"))


def test_a_scan_is_kept_in_the_planes_that_it_has(index):
    report = index.add(colin().slicer[:, :, 38:46:2], planes=["axial", "coronal"])
    assert len(report.added) == 1
    assert "axial" in index.scans[0].planes


def test_a_second_plane_changes_no_score_of_the_first(index):
    index.add([person(1), thick(person(2))])
    before = cbir.search(picture(), index).to_dict()
    index.add(person(1), planes="coronal")
    assert cbir.search(picture(), index).to_dict() == before


def test_a_row_that_fits_two_files_is_stored_on_neither(index, tmp_path, monkeypatch):
    monkeypatch.setattr("cbir.archive.adding.COMMIT_BYTES", 0)
    save(ann(), tmp_path / "in/a/T1.nii")
    save(bob(), tmp_path / "in/b/T1.nii")
    (tmp_path / "t.csv").write_text("file,age\nT1.nii,40")
    assert "fits" in " ".join(index.add(tmp_path / "in", metadata=tmp_path / "t.csv").notes)
    assert [scan.metadata for scan in index.scans] == [{}, {}]


def test_a_row_of_one_session_stays_with_it(index, tmp_path):
    for session, head in ((1, ann()), (2, person(1).slicer[:, :, 1::3])):
        save(head, tmp_path / f"in/sub-01/ses-{session}/anat/sub-01_ses-{session}_T1w.nii")
    (tmp_path / "t.csv").write_text("participant_id,session_id,score\nsub-01,ses-2,7")
    index.add(tmp_path / "in", metadata=tmp_path / "t.csv")
    assert [scan.metadata.get("score") for scan in index.scans] == [None, "7"]


def test_identifiers_in_a_table_never_reach_the_disk(index, tmp_path):
    header = "file,patient,OtherPatientIDs,Medical Record #,ReferringPhysician,age"
    (tmp_path / "t.csv").write_text(f"{header}\na.nii,123-45-6789,OID77,MRN88,Dr Sanson,40")
    index.add(save(ann(), tmp_path / "a.nii"), metadata=tmp_path / "t.csv")
    assert index.scans[0].metadata == {"age": "40"}
    tables = [index.sql(f"FROM {name}").fetchall() for name in ("volumes", "sources", "metadata")]
    assert not any(text in str(tables) for text in ("6789", "OID77", "MRN88", "Sanson"))


def test_an_unclosed_quote_is_refused(index, tmp_path):
    (tmp_path / "t.csv").write_text('file,note\na.nii,"5 ft 2\nb.nii,well\nc.nii,ill\n')
    with pytest.raises(cbir.InputError, match="quote"):
        index.add(save(ann(), tmp_path / "a.nii"), metadata=tmp_path / "t.csv")
