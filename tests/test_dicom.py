import copy
import shutil

import gdcm
import nibabel as nib
import numpy as np
import pytest
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

import cbir
import dicoms
from cbir.archive.schema import SCHEMA
from heads import colin, lines, mean_gap_mm, person, picture, values_of

HEAD = colin().slicer[:, :, ::2]


@pytest.fixture
def series():
    return dicoms.series(HEAD)


def assert_same_scan(path):
    found, expected = cbir.read(path), cbir.read(HEAD)
    assert found.affine == pytest.approx(expected.affine, abs=1e-3)
    assert np.abs(found.voxels.astype(int) - expected.voxels).max() <= 1


def test_a_hospital_export(series, tmp_path):
    """Nested folders, no extensions, shuffled numbers, two series, two echoes, and clutter."""
    folder = tmp_path / "export"
    for dataset, number in zip(
        series, np.random.default_rng(1).permutation(len(series)), strict=True
    ):
        dataset.InstanceNumber, dataset.EchoTime = int(number), 15
    echo = dicoms.series(
        person(1).slicer[:, :, ::2], SeriesInstanceUID=series[0].SeriesInstanceUID, EchoTime=90
    )
    other = dicoms.series(person(2).slicer[:, :, ::2], patient="someone else")
    localiser = dicoms.series(HEAD.slicer[:, :, :6], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    screenshot, report = dicoms.series(
        HEAD.slicer[:, :, :2], SOPClassUID=SecondaryCaptureImageStorage
    )
    del screenshot.ImagePositionPatient, report.PixelData, report.Rows
    dicoms.write(
        series[:20] + echo + other + localiser + [screenshot, report], folder / "DICOM/0001"
    )
    dicoms.write(series[20:], folder / "DICOM/0002/deep")
    (folder / "DICOMDIR").write_bytes(bytes(200))
    (folder / "README.TXT").write_text("viewer")

    index = cbir.Index(tmp_path / "index")
    done = index.add(folder)
    assert (len(done.added), done.failed) == (3, [])
    assert {error.cause.split()[2] for error in done.skipped} == {
        "localiser",
        "screenshot",
        "DICOM",
        "no",
    }
    assert len({scan.patient for scan in index.scans}) == 2
    assert index.add(HEAD).already_there
    assert len({stack.locations[0].query for stack in cbir.locate_all([folder])}) == 3


def test_no_identifier_reaches_the_index_or_the_output(series, tmp_path):
    paths = dicoms.write(series, tmp_path / "in")
    (tmp_path / "table.csv").write_text(
        f"PatientID,age,Surname,DOB\n{dicoms.PATIENT_ID},79,Quixote,{dicoms.BIRTH_DATE}"
    )
    said = lines(
        "index", "add", tmp_path / "index", tmp_path / "in", "--metadata", tmp_path / "table.csv"
    )
    said += lines("index", "list", tmp_path / "index") + lines("locate", paths[20])
    said += lines("search", paths[20], "--index", tmp_path / "index", "--own-patient")
    assert said[-1]["hits"][0]["metadata"] == {"age": "79"}
    assert said[-1]["hits"][0]["file"] == str(paths[20])
    stored = [cbir.Index(tmp_path / "index").sql(f"FROM {table}").fetchall() for table in SCHEMA]
    for secret in ("Quixote", dicoms.PATIENT_ID, dicoms.BIRTH_DATE):
        assert secret not in str(said) + str(stored)
    assert not cbir.search(paths[20], tmp_path / "index").hits


def test_people_whom_an_anonymiser_gave_one_id_stay_apart(tmp_path):
    for seed in (1, 2):
        dicoms.write(
            dicoms.series(person(seed).slicer[:, :, ::3], patient="Anonymous"),
            tmp_path / f"in/{seed}",
        )
    index = cbir.Index(tmp_path / "index")
    index.add(tmp_path / "in")
    assert len(cbir.search(picture(), index)) == 2


def test_a_zip_gives_the_levels_of_the_nifti(series, tmp_path):
    dicoms.write(series, tmp_path / "in/series")
    archive = shutil.make_archive(tmp_path / "scan", "zip", tmp_path / "in")
    zipped, plain = (cbir.locate_stack(scan).locations for scan in (archive, HEAD))
    assert [found.level_mm for found in zipped] == pytest.approx(
        [found.level_mm for found in plain], abs=0.01
    )
    assert zipped[0].query == archive
    cbir.Index(tmp_path / "index").add(archive)
    assert cbir.select_in(tmp_path / "index", "thalamus")[0].export(tmp_path / "out")


def test_duplicate_missing_and_uneven_slices_keep_their_true_positions(series, tmp_path):
    again = copy.deepcopy(series[10])
    again.SOPInstanceUID = generate_uid()
    kept = [k for k in range(len(series)) if k not in (14, 20, 21, 30)]
    dicoms.write([series[k] for k in kept] + [again], tmp_path / "in")
    stack = cbir.read(tmp_path / "in").stack("axial")
    assert [stack.grid.pose(n)[2, 2] for n in range(len(stack))] == pytest.approx(
        HEAD.affine[2, 3] + 4 * np.array(kept)
    )
    index = cbir.Index(tmp_path / "index")
    index.add(tmp_path / "in", planes=["axial", "coronal"])
    assert cbir.locate(HEAD, index, slice=25).slice == kept.index(25)
    assert cbir.search(HEAD, index, slice=25)[0].slice == kept.index(25)
    assert cbir.locate(picture("coronal", -20), index).level_mm == pytest.approx(-20, abs=5)


def test_gantry_tilt(tmp_path):
    shear = np.eye(4)
    shear[1, 2] = 1  # each slice starts a row further on
    padded = np.pad(values_of(HEAD), ((0, 0), (46, 0), (0, 0)))
    values = np.stack([np.roll(padded[..., k], -k, 1) for k in range(HEAD.shape[2])], 2)
    affine = HEAD.affine @ nib.affines.from_matvec(np.eye(3), [0, -46, 0]) @ shear
    dicoms.write(dicoms.series(nib.Nifti1Image(values, affine)), tmp_path)
    assert cbir.read(tmp_path).affine == pytest.approx(affine, abs=1e-3)
    assert mean_gap_mm(*(cbir.locate_stack(scan).to_reference for scan in (tmp_path, HEAD))) < 1.5


def test_enhanced_multi_frame(series, tmp_path):
    (path,) = dicoms.write([dicoms.enhanced(series)], tmp_path)
    assert_same_scan(path)
    assert_same_scan(tmp_path)


@pytest.mark.parametrize(
    "syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"]
)
def test_compressed_pixels(series, syntax, tmp_path):
    for path in dicoms.write(series, tmp_path):
        size, reader, change, writer = (
            path.stat().st_size,
            gdcm.ImageReader(),
            gdcm.ImageChangeTransferSyntax(),
            gdcm.ImageWriter(),
        )
        reader.SetFileName(str(path))
        reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
        change.SetInput(reader.GetImage())
        change.Change()
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        writer.SetFileName(str(path))
        assert writer.Write()
        assert path.stat().st_size < size
    assert_same_scan(tmp_path)


def test_dicom_files_may_be_named_img(series, tmp_path):
    for path in dicoms.write(series, tmp_path):
        path.rename(path.with_suffix(".IMG"))
    assert_same_scan(tmp_path)


def test_monochrome1(series, tmp_path):
    for dataset in series:
        dataset.set_pixel_data(4095 - dataset.pixel_array, "MONOCHROME1", 16)
    dicoms.write(series, tmp_path)
    assert_same_scan(tmp_path)


def test_rescale_of_each_slice(series, tmp_path):
    for number, dataset in enumerate(series):
        gain = 1 + number % 4
        dataset.set_pixel_data((dataset.pixel_array + 10) * gain, "MONOCHROME2", 16)
        dataset.RescaleSlope, dataset.RescaleIntercept = f"{1 / gain:.10f}", -10
    dicoms.write(series, tmp_path)
    assert_same_scan(tmp_path)


def test_one_file_is_a_query_with_its_own_spacing_and_side(tmp_path):
    turned = colin().slicer[:, ::2].as_reoriented([[1, -1], [0, 1], [2, 1]])
    found = cbir.locate(dicoms.write(dicoms.series(turned)[42:43], tmp_path)[0])
    assert (found.plane, found.side_known) == ("axial", True)
    assert found.pose[:2, :2] == pytest.approx(turned.affine[:2, :2], abs=0.45)
    assert "left thalamus" in map(str, found.regions)


def test_repeated_volumes_need_a_frame(series, tmp_path):
    later = dicoms.series(
        person(1).slicer[:, :, ::2],
        SeriesInstanceUID=series[0].SeriesInstanceUID,
        InstanceNumber=999,
    )
    dicoms.write(series + later, tmp_path)
    with pytest.raises(cbir.InputError, match="--frame"):
        cbir.read(tmp_path)
    assert cbir.read(tmp_path, frame=0).fingerprint == cbir.read(HEAD).fingerprint


def test_a_truncated_file_is_named(series, tmp_path):
    path = dicoms.write(series, tmp_path / "in")[7]
    path.write_bytes(path.read_bytes()[:5000])
    assert [
        error.source for error in cbir.Index(tmp_path / "index").add(tmp_path / "in").failed
    ] == [str(path)]
