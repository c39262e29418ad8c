import csv

import cv2
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813

import cbir
from cbir.atlas.atlas import ICBM152
from cbir.data import ATLAS
from heads import colin, lines, mean_gap_mm, moved, person, picture, save, values_of


@pytest.fixture(scope="module")
def upright():
    return cbir.register(colin())


def test_regions_of_a_slice():
    names = {region.name for region in cbir.locate(picture(level_mm=8)).regions}
    assert names >= {"thalamus", "putamen", "caudate nucleus", "lateral ventricle"}
    assert not names & {"cerebellar cortex", "brainstem"}


def test_left_labels_are_on_the_left():
    for side, sign in (("left", -1), ("right", 1)):
        assert (
            sign * ICBM152.labels.points(ICBM152.labels.find(f"{side} putamen")[0])[:, 0] > 0
        ).all()


@pytest.mark.parametrize(
    "name",
    [
        *(
            "Cerebellum",
            "fourth ventricle",
            "third ventricle",
            "lateral ventricles",
            "THALAMUS",
            "caudate",
        ),
        *(
            "putamen",
            "Left-Hippocampus",
            "genu",
            "splenium",
            "middle frontal gyrus",
            "temporal lobe",
            "brain stem",
        ),
    ],
)
def test_landmarks_are_found_by_name(name):
    assert len(ICBM152.labels.points(ICBM152.labels.find(name)[0])) > 200


def test_a_near_miss_is_suggested():
    with pytest.raises(cbir.UsageError, match="did you mean hippocampus"):
        cbir.select(colin(), "hipocampus")


@pytest.mark.parametrize(
    ("region", "plane", "axis"), [("thalamus", "axial", 2), ("left hippocampus", "sagittal", 0)]
)
def test_select_gives_the_slices_through_a_structure(region, plane, axis, tmp_path):
    shifted, motion = moved(colin(), (10, 0, 0), (6, 0, -8))
    points = ICBM152.labels.points(ICBM152.labels.find(region)[0])
    through = nib.affines.apply_affine(np.linalg.solve(shifted.affine, motion), points)[:, axis]
    found = cbir.select(shifted, region, plane=plane)
    assert (found.slices[0], found.slices[-1]) == pytest.approx(
        (through.min(), through.max()), abs=1.6
    )
    paths = found.export(tmp_path)
    assert len(paths) == len(found.slices)
    assert abs(cbir.locate(paths[0]).turn_deg) < 20


def test_select_for_every_patient(index, tmp_path):
    found = lines(
        "select",
        "--index",
        index.path,
        "--region",
        "thalamus",
        "--where",
        "age > 50",
        "--export",
        tmp_path,
    )
    assert [selection["volume"] for selection in found] == ["b", "b2", "wide"]
    assert all(40 in selection["slices"] and len(selection["slices"]) < 16 for selection in found)
    assert len(list(tmp_path.glob("*/*.png"))) == sum(
        len(selection["slices"]) for selection in found
    )


def test_a_side_is_never_guessed(tmp_path):
    bare = nib.AnalyzeImage(values_of(colin()), np.diag([2, 2, 2, 1]))
    with pytest.raises(cbir.InputError, match="which side"):
        cbir.select(bare, "left thalamus")
    found = cbir.register(bare)
    found.save_labels(tmp_path / "labels.nii", tmp_path / "names.csv")
    assert not found.side_known
    assert "left" not in (tmp_path / "names.csv").read_text()
    found.save_resampled(tmp_path / "resampled.nii")
    assert not cbir.read(tmp_path / "resampled.nii").side_known
    with pytest.raises(cbir.InputError, match="no side"):
        cbir.Index(tmp_path / "index").add(colin(), labels=(tmp_path / "resampled.nii", "no.csv"))


def test_a_users_own_atlas_and_labels(scans, tmp_path):
    labels = np.zeros(colin().shape, np.int16)
    labels[30:40, 50:60, 40:46], labels[50:60, 50:60, 40:46] = 700, 12
    save(nib.Nifti1Image(labels, colin().affine), tmp_path / "labels.nii")
    (tmp_path / "names.csv").write_text(
        ",Old ID,Label Name,ID,hemisphere\n0,5.0,Spot,700,Left\n1,12.0,Spot,12,Right\n"
    )
    index = cbir.Index(tmp_path / "index")
    index.add(colin(), labels=(tmp_path / "labels.nii", tmp_path / "names.csv"))
    index.add(scans / "a.nii.gz")
    assert set(map(str, cbir.locate(scans / "a.nii.gz", index, slice=43).regions)) == {
        "left Spot",
        "right Spot",
    }
    (found,) = cbir.select_in(index, "spot")
    assert (found.slices[0], found.slices[-1]) == pytest.approx((40, 45), abs=1)
    assert cbir.search(picture(level_mm=14), index, region="spot")[0].volume == "a"
    assert 40 in cbir.select_in(index, "thalamus")[0].slices


def test_register_finds_a_motion_with_no_starting_guess(upright):
    shifted, motion = moved(colin(), (20, -6, 9), (5, -9, 7))
    assert upright.confident
    assert mean_gap_mm(upright.to_atlas, np.eye(4)) < 4
    assert mean_gap_mm(cbir.register(shifted).to_atlas @ motion, upright.to_atlas) < 0.8
    assert mean_gap_mm(cbir.register(shifted, colin()).to_reference @ motion, np.eye(4)) < 0.4


@pytest.mark.parametrize("degrees", [(30, 0, 0), (0, 0, -30), (65, 10, 0)])
def test_a_turned_header_changes_nothing(upright, degrees):
    motion = moved(colin(), degrees)[1]
    found = cbir.register(nib.Nifti1Image(values_of(colin()), motion @ colin().affine))
    assert mean_gap_mm(found.to_atlas @ motion, upright.to_atlas) < 0.8


def test_simpleitk_applies_the_written_transform(tmp_path):
    path = save(moved(person(1), (12, 5, -7), (4, 8, -3))[0], tmp_path / "head.nii")
    (found,) = lines("register", path, "-o", tmp_path, "--resampled", "--labels")
    assert np.loadtxt(tmp_path / "head_affine.txt") == pytest.approx(
        np.array(found["to_atlas"]), abs=1e-6
    )
    transform, moving = (
        sitk.ReadTransform(str(tmp_path / "head_affine.tfm")),
        sitk.ReadImage(path, sitk.sitkFloat32),
    )
    theirs = sitk.GetArrayFromImage(sitk.Resample(moving, sitk.ReadImage(ATLAS), transform)).T
    brain = values_of(nib.load(ATLAS)) > 0
    assert np.abs(theirs - values_of(nib.load(tmp_path / "head_resampled.nii.gz")))[brain].max() < 1

    with (tmp_path / "head_labels.csv").open() as file:
        numbers = {(row["name"], row["side"]): int(row["label"]) for row in csv.DictReader(file)}
    labels, values = (values_of(nib.load(p)) for p in (tmp_path / "head_labels.nii.gz", path))
    ventricle, white = (
        np.median(values[labels == numbers[name, "left"]])
        for name in ("lateral ventricle", "cerebral white matter")
    )
    assert ventricle < 0.55 * white


def test_compare_undoes_a_motion_and_every_measure_agrees():
    motion = cv2.getRotationMatrix2D((90, 108), 9, 0.93)
    found = cbir.compare(picture(), cv2.warpAffine(picture(), motion, (200, 230)), pixel_size_mm=1)
    assert found.to_b[:2] @ [60, 150, 1] == pytest.approx(motion @ [60, 150, 1], abs=0.5)
    assert np.abs(found.difference[found.mask]).mean() < 8
    other = cbir.compare(picture(), picture(level_mm=24), pixel_size_mm=1)
    for name, value in found.measures.items():
        assert (value < other.measures[name]) == (
            name in ("ssd", "joint-entropy", "shuffle", "local-histogram")
        )


def test_elastic_alignment_carries_labels_better_across_contrasts():
    rows, columns = np.indices(picture().shape, np.float32)
    warp = columns + 3 * np.sin(rows / 18), rows + 3 * np.cos(columns / 22)
    labels = (picture() > 100).astype(np.uint8)
    warped = cv2.remap(
        np.where(picture() > 15, 255 - picture(), 0).astype(np.uint8), *warp, cv2.INTER_LINEAR
    )
    overlaps = []
    for elastic in (False, True):
        carried = cbir.compare(picture(), warped, elastic=elastic, pixel_size_mm=1).carry(
            cv2.remap(labels, *warp, cv2.INTER_NEAREST)
        )
        overlaps.append(2 * (carried & labels).sum() / (carried.sum() + labels.sum()))
    assert overlaps[1] > overlaps[0] + 0.05


def test_compare_takes_the_matching_slice_of_a_volume():
    assert cbir.compare(picture(level_mm=33), colin(), bins="fd").measures["correlation"] > 0.85
    with pytest.raises(cbir.InputError, match="coronal"):
        cbir.compare(picture(), picture("coronal", 0))


def test_a_comparison_with_no_brain_is_unsure():
    noise = np.random.default_rng(0).integers(0, 255, (200, 200), np.uint8)
    assert not cbir.compare(picture(), noise).confident
    assert cbir.compare(picture(), picture(level_mm=20)).confident
