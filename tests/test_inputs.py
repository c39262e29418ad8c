"""Files as users really save them give the clean file's answer, as queries and in an index."""

import gzip
import os
import struct
import zlib
from pathlib import Path

import cv2
import nibabel as nib
import nrrd
import numpy as np
import pytest
from PIL import Image

import cbir
from cbir.atlas.atlas import ICBM152
from cbir.io import bids
from heads import colin, mean_gap_mm, moved, picture, run, save, values_of

VALUES, AFFINE = values_of(colin()), colin().affine


@pytest.fixture(scope="module")
def clean():
    return cbir.locate_stack(colin()).to_reference


def answers(path, tmp_path, **options):
    """Return a file's affine to the atlas as a query and when indexed, and if it has a side."""
    index = cbir.Index(tmp_path / "index")
    report = index.add(path, **options)
    assert len(report.added) == 1, report
    found, (scan,) = cbir.locate_stack(path, **options), index.scans
    assert any(location.side_known for location in found.locations) == scan.side_known
    return found.to_reference, scan.to_atlas, scan.side_known


def nifti(values=VALUES, affine=AFFINE):
    return nib.Nifti1Image(values, affine)


def spoilt(value, count):
    values = VALUES.astype(np.float32)
    values.flat[np.random.default_rng(0).choice(values.size, count)] = value
    return values


def padded(filler):
    values = VALUES.copy()
    values[:3] = values[:, :2] = filler
    return values


def in_metres():
    image = nifti(affine=np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    return image


VOLUMES = {
    "two.nii": lambda: nib.Nifti2Image(VALUES, AFFINE),
    "pair.hdr": lambda: nib.Nifti1Pair(VALUES, AFFINE),
    "PAIR.IMG": lambda: nib.Nifti1Pair(VALUES, AFFINE),
    "head.mgz": lambda: nib.MGHImage(VALUES, AFFINE),
    "tête de Léa.NII.GZ": nifti,
    "order.nii": lambda: colin().as_reoriented([[1, -1], [2, 1], [0, -1]]),
    "thick.nii": lambda: colin().slicer[:, :, ::3],
    "one_frame.nii": lambda: nifti(VALUES[..., None]),
    "nan.nii": lambda: nifti(np.where(VALUES < 20, np.nan, spoilt(np.inf, 50))),
    "bright.nii": lambda: nifti(spoilt(1e7, 200)),
    "z.nii": lambda: nifti((VALUES - VALUES.mean()) / VALUES.std()),
    "z_on_zero.nii": lambda: nifti(np.where(VALUES > 0, (VALUES - 600.5) / 200, 0)),
    "padded.nii": lambda: nifti(padded(-32768)),
    "padded_a_little.nii": lambda: nifti(padded(-2000)),
    "metres.nii": in_metres,
}


@pytest.mark.parametrize("name", VOLUMES)
def test_a_volume_in_any_form(name, clean, tmp_path):
    nib.save(VOLUMES[name](), tmp_path / name)
    as_query, indexed, side_known = answers(tmp_path / name, tmp_path)
    assert mean_gap_mm(as_query, clean) < 1.2
    assert mean_gap_mm(indexed, clean) < 2
    assert side_known


def test_nrrd(clean, tmp_path):
    lps = np.diag([-1, -1, 1]) @ AFFINE[:3]
    header = {
        "space": "left-posterior-superior",
        "space directions": lps[:, :3].T,
        "space origin": lps[:, 3],
    }
    nrrd.write(str(tmp_path / "head.nrrd"), VALUES, header)
    assert mean_gap_mm(answers(tmp_path / "head.nrrd", tmp_path)[0], clean) < 1e-6


@pytest.mark.parametrize("slope", [0, np.nan])
def test_a_slope_that_means_nothing(slope, tmp_path):
    content = bytearray(nifti().to_bytes())
    content[112:116] = struct.pack("<f", slope)
    (tmp_path / "head.nii").write_bytes(content)
    assert cbir.read(tmp_path / "head.nii").fingerprint == cbir.read(colin()).fingerprint


def test_an_oblique_affine(clean, tmp_path):
    motion = moved(colin(), (25, -10, 15), (30, 0, -20))[1]
    as_query, _, side_known = answers(
        save(nifti(affine=motion @ AFFINE), tmp_path / "a.nii"), tmp_path
    )
    assert mean_gap_mm(as_query @ motion, clean) < 0.5
    assert side_known


@pytest.mark.parametrize(
    ("qform", "side_known"), [(np.diag([1, 1, 1.1, 1]), True), (np.diag([-1, 1, 1, 1]), False)]
)
def test_qform_and_sform_that_differ(qform, side_known, clean, tmp_path):
    image = nifti()
    image.set_qform(qform @ AFFINE, code=1, update_affine=False)
    nib.save(image, tmp_path / "head.nii")
    found = answers(tmp_path / "head.nii", tmp_path)
    assert mean_gap_mm(found[0], clean) < 1e-6
    assert found[2] == side_known
    assert cbir.Index(tmp_path / "index").scans[0].geometry_from == "sform"


@pytest.mark.parametrize("kind", ["analyze", "no codes", "wrong header"])
def test_a_volume_with_no_true_orientation_is_located_with_its_side_unknown(kind, tmp_path):
    values, affine = VALUES.transpose(1, 2, 0)[::-1, ::-1], np.diag([2, 2, 2, 1])
    image = (
        nib.AnalyzeImage(values, affine) if kind == "analyze" else nib.Nifti1Pair(values, affine)
    )
    if kind == "no codes":
        image.set_sform(None, code=0)
    nib.save(image, tmp_path / "head.img")
    assert not answers(tmp_path / "head.img", tmp_path)[2]
    found = cbir.locate(tmp_path / "head.img", slice=90 - 42)
    assert (found.plane, found.side_known) == ("axial", False)
    assert found.level_mm == pytest.approx(13, abs=4)


def test_a_4d_series_needs_a_frame(clean, tmp_path):
    path = save(nifti(np.stack([0 * VALUES, VALUES], 3)), tmp_path / "series.nii")
    with pytest.raises(cbir.InputError, match="--frame"):
        cbir.locate_stack(path)
    assert "--frame" in str(cbir.Index(tmp_path / "other").add(path).failed[0])
    assert mean_gap_mm(answers(path, tmp_path, frame=1)[0], clean) < 1e-6


def test_masks_and_label_maps_are_skipped_but_repeated_voxels_are_not(tmp_path):
    labels = ICBM152.labels
    save(nifti((VALUES > 300).astype(np.uint8)), tmp_path / "in/mask.nii")
    save(nifti(labels.voxels, labels.affine), tmp_path / "in/labels.nii")
    save(
        nifti(VALUES.repeat(3, 0).repeat(3, 1), AFFINE @ np.diag([1 / 3, 1 / 3, 1, 1])),
        tmp_path / "in/blocky.nii",
    )
    report = cbir.Index(tmp_path / "index").add(tmp_path / "in")
    assert report.added == ["blocky"]
    assert [error.cause for error in report.skipped] == ["is a mask or a label map, not a scan"] * 2
    with pytest.raises(cbir.InputError, match="mask"):
        cbir.locate_stack(tmp_path / "in/mask.nii")


def with_exif(path, grey):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(path, exif=exif, quality=95)


def lettered(grey):
    framed = np.pad(np.pad(grey, 40), 3, constant_values=255)
    for row, text in ((22, "QUIXOTE, ALONSO  M 79"), (290, "TR 2000 TE 3.1")):
        cv2.putText(framed, text, (8, row), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255)
    return framed


def in_a_window(grey):
    window = np.pad(np.pad(grey, 20), ((30, 24), (120, 8)), constant_values=45)
    window[:30] = 80
    cv2.putText(window, "Viewer", (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 255)
    return np.pad(window, 1)


def transparent(grey):
    return np.dstack([np.where(grey > 0, grey, 255)] * 3 + [255 * (grey > 0)]).astype(np.uint8)


PICTURES = {
    "12_in_16.png": lambda p, g: save(g.astype(np.uint16) * 16, p),
    "12_in_16_rgb.png": lambda p, g: save(np.dstack([g.astype(np.uint16) * 16] * 3), p),
    "float.tif": lambda p, g: save(g / np.float32(255), p),
    "16.TIFF": lambda p, g: save(g.astype(np.uint16) * 257, p),
    "rgb.jpg": lambda p, g: save(np.dstack([g] * 3), p),
    "alpha.png": lambda p, g: save(transparent(g), p),
    "palette.png": lambda p, g: Image.fromarray(g).convert("RGB").quantize(64).save(p),
    "dim.png": lambda p, g: save(g // 8, p),
    "exif.jpg": with_exif,
    "nose_down.png": lambda p, g: save(g[::-1, ::-1], p),
    "on_its_side.png": lambda p, g: save(np.rot90(g), p),
    "large.png": lambda p, g: save(cv2.resize(g, None, fx=4.7, fy=4.7), p),
    "small.png": lambda p, g: save(
        cv2.resize(g, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), p
    ),
    "lettered.png": lambda p, g: save(lettered(g), p),
    "on_paper.png": lambda p, g: save(np.pad(np.pad(g, 12), 60, constant_values=255), p),
    "framed.png": lambda p, g: save(np.pad(np.pad(g, 12), 40, constant_values=50), p),
    "screenshot.png": lambda p, g: save(in_a_window(g), p),
    "screenshot.jpg": lambda p, g: save(in_a_window(g), p),
    "no_extension": lambda p, g: Image.fromarray(g).save(p, "PNG"),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_in_any_form(name, tmp_path):
    PICTURES[name](tmp_path / name, picture())
    found = cbir.locate(tmp_path / name)
    assert (found.plane, found.confident) == ("axial", True)
    assert found.level_mm == pytest.approx(cbir.locate(picture()).level_mm, abs=2)
    turn = {"nose_down.png": 180, "on_its_side.png": -90}.get(name, 0)
    assert np.cos(np.radians(found.turn_deg - turn)) > 0.99


def test_a_folder_of_pictures_is_a_stack_in_natural_order(tmp_path):
    levels = np.arange(60, -45, -5)
    for number, level in enumerate(levels):
        save(picture(level_mm=level), tmp_path / f"head/{number}.png")
    found = cbir.locate_stack(tmp_path / "head")
    assert [location.level_mm for location in found.locations] == pytest.approx(levels, abs=5)
    index = cbir.Index(tmp_path / "index")
    assert index.add(tmp_path / "head").added == ["head"]
    assert cbir.search(picture(level_mm=10), index)[0].file == str(tmp_path / "head/10.png")
    assert not index.scans[0].side_known


def test_a_folder_of_unrelated_pictures_is_located_one_by_one(index, tmp_path):
    levels = [30, -20, 50, 0, -35, 20]
    for number, level in enumerate(levels):
        save(picture(level_mm=level), tmp_path / f"{number}.png")
    found = cbir.locate_stack(tmp_path)
    assert found.to_reference is None
    assert [location.level_mm for location in found.locations] == pytest.approx(levels, abs=6)
    assert cbir.locate(tmp_path, slice=2).level_mm == found.locations[2].level_mm
    results = list(cbir.search_all([tmp_path], index))
    assert [Path(result.query).name for result in results] == [f"{n}.png" for n in range(6)]
    assert [result.level_mm for result in results] == pytest.approx(levels, abs=6)


def test_pictures_that_their_names_put_out_of_order_are_no_stack(tmp_path):
    for level in range(-14, 60, 6):  # z-2 comes before z-14
        save(picture(level_mm=level), tmp_path / f"head/z{level}.png")
    found = cbir.locate_stack(tmp_path / "head")
    assert found.to_reference is None
    for location in found.locations:
        assert location.level_mm == pytest.approx(int(Path(location.query).stem[1:]), abs=6)
    assert len(cbir.Index(tmp_path / "index").add(tmp_path / "head").added) == 13


def test_a_bids_tree(tmp_path):
    thin = colin().slicer[:, :, ::3]
    for dataset, offset in (("one", 0), ("two", 2)):
        root = tmp_path / "in" / dataset
        for number, name in enumerate(
            ["ses-1/anat/sub-01_ses-1_T1w", "ses-2/anat/sub-01_ses-2_T1w"]
        ):
            save(thin.slicer[offset + number :], root / f"sub-01/{name}.nii.gz")
        save(thin, root / "sub-01/ses-1/func/sub-01_task-rest_bold.nii.gz")
        save(thin.slicer[9:], root / "derivatives/sub-01/anat/sub-01_desc-preproc_T1w.nii.gz")
        (root / "dataset_description.json").write_text(f'{{"Name": "{dataset}"}}')
    index = cbir.Index(tmp_path / "index")
    report = index.add(tmp_path / "in")
    assert (len(set(report.added)), len(report.skipped)) == (4, 2)
    patients = [scan.patient for scan in index.scans]
    assert patients[:2] == ["sub-01"] * 2
    assert patients[2] == patients[3] != "sub-01"
    query = save(picture(), tmp_path / "in/one/sub-01/sub-01_slice.png")
    assert [hit.patient for hit in cbir.search(query, index)] == [patients[2]]


def absurd_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 90_000, 90_000, 8, 0, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\r"
        + header
        + struct.pack(">I", zlib.crc32(header))
        + b"\0\0\0\0IDAT"
    )


def test_bad_files_get_a_line_each_and_the_batch_goes_on(png, tmp_path):
    header = nifti().header.copy()
    header.set_data_shape((30_000,) * 3)
    jpeg = cv2.imencode(".jpg", picture())[1].tobytes()
    bad = {
        "empty.png": (b"", "empty"),
        "cut.png": (png.read_bytes()[:5000], "runcated"),
        "cut.jpg": (jpeg[:3000], "runcated"),
        "cut.nii.gz": (gzip.compress(nifti().to_bytes())[:9000], "ended before"),
        "text.png": (b"hello", "not a picture"),
        "text.dcm": (b"hello", "not DICOM"),
        "text.nrrd": (b"hello", "NRRD"),
        "absurd.nii": (header.binaryblock + bytes(100), "limit"),
        "absurd.png": (absurd_png(), "limit"),
    }
    for name, (content, _) in bad.items():
        (tmp_path / name).write_bytes(content)
    paths = [tmp_path / name for name in [*bad, "missing.png"]]
    done = run("locate", *paths, png, "--json")
    assert (done.returncode, len(done.stdout.splitlines())) == (1, 1)
    causes = [cause for _, cause in bad.values()] + ["No such file"]
    for line, path, cause in zip(done.stderr.splitlines(), paths, causes, strict=True):
        assert line.startswith(f"error: {path}: ")
        assert cause in line
    done = run("index", "add", tmp_path / "index", *paths, save(colin(), tmp_path / "good.nii"))
    assert (done.returncode, done.stdout) == (1, "1 added, 0 already there, 0 skipped, 10 failed\n")
    assert len(done.stderr.splitlines()) == len(paths)


@pytest.mark.parametrize(
    ("path", "subject"),
    [
        ("sub-01/ses-2/anat/sub-01_ses-2_T1w.nii.gz", "sub-01"),
        ("sub-MS-002_T1w.nii", "sub-MS-002"),
        ("sub-OAS_001_T1w.nii", "sub-OAS_001"),
        ("sub-OAS_001/anat/T1.nii", "sub-OAS_001"),
        ("sub-01/anat/sub-01_T1w_brain.nii.gz", "sub-01"),
        ("sub-study/p1/T1.nii", None),
    ],
)
def test_bids_subjects_are_not_merged(path, subject):
    assert bids.subject(Path(path)) == subject


def test_an_mgh_file_with_no_orientation_has_no_side(tmp_path):
    content = bytearray(nib.MGHImage(VALUES, AFFINE).to_bytes())
    content[28:30] = bytes(2)
    (tmp_path / "head.mgh").write_bytes(content)
    assert not cbir.read(tmp_path / "head.mgh").side_known


def test_the_convention_settles_the_side_of_a_folder_of_pictures(tmp_path):
    for number, level in enumerate(range(-30, 60, 8)):
        save(picture(level_mm=level), tmp_path / f"{number}.png")
    usual, other = (
        cbir.locate(tmp_path, slice=5, convention=c) for c in ("radiological", "neurological")
    )
    assert usual.side_known
    assert usual.pose[0, 0] < 0 < other.pose[0, 0]


def test_a_name_that_is_not_utf_8_stops_nothing(tmp_path):
    path = save(colin().slicer[:, :, ::5], tmp_path / os.fsdecode(b"sub-Ren\xe9_T1w.nii"))
    index = cbir.Index(tmp_path / "index")
    assert index.add(path).added == ["sub-Ren\\xe9_T1w"]
    assert cbir.search(path, index, own_patient=True, where=f"volume != {path.name}").hits
    cbir.plot(cbir.locate(path, slice=9), tmp_path / "plot")
    assert cv2.imread(str(tmp_path / "plot")).shape == (370, 1300, 3)
