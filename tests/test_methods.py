"""One contract, run over every method."""

import pickle
import sys

import cv2
import kornia
import nibabel as nib
import numpy as np
import pytest
import torch

import cbir
from cbir.archive.registry import BUILT_IN
from cbir.archive.settings import Settings
from cbir.baselines import preprocessing
from cbir.core.geometry import about
from cbir.core.options import PLANES
from cbir.core.resampling import View, rotation
from heads import colin, picture


@pytest.fixture(scope="module")
def hardnet_weights(tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("hardnet") / "weights.pth"
    torch.save({"state_dict": kornia.feature.HardNet(pretrained=False).state_dict()}, path)
    return path


@pytest.fixture(params=BUILT_IN)
def settings(request, hardnet_weights):
    return {
        "method": request.param,
        "weights": hardnet_weights if request.param == "hardnet" else None,
    }


def test_a_method_describes_a_slice_the_same_wherever_it_runs(settings):
    method, image = Settings(**settings).make(), cbir.read(picture())
    features = method.describe(image)
    assert len(features.points) == len(features.descriptors) > 20
    assert (features.points > -0.5).all()
    assert (features.points < image.size).all()
    assert features.descriptors.dtype in (np.float32, np.uint8)
    assert (
        pickle.loads(pickle.dumps(method)).describe(image).descriptors == features.descriptors
    ).all()


@pytest.mark.parametrize("shape", [(120, 100), (2, 2), (3, 400)])
def test_a_blank_has_no_descriptors(settings, shape):
    assert not len(Settings(**settings).make().describe(cbir.read(np.zeros(shape))).descriptors)


@pytest.mark.parametrize("plane", PLANES)
def test_a_slice_finds_itself_whatever_the_voxel_order(settings, plane, tmp_path):
    axis, step = 2 - PLANES.index(plane), {"dense": 2, "hardnet": 24}.get(settings["method"], 10)
    thick = colin().slicer[
        tuple(slice(None, None, step // 2 if i == axis else 1) for i in range(3))
    ]
    shuffled = thick.as_reoriented([[2, -1], [0, -1], [1, 1]])
    index = cbir.Index(tmp_path / "index", **settings)
    assert index.add(shuffled, planes=plane).added
    count = thick.shape[axis]
    for number in (count * 2 // 5, count * 3 // 5):
        expected = number if axis == 2 else count - 1 - number
        assert cbir.locate(thick, index, plane=plane, slice=number).slice == expected
        assert (
            cbir.search(thick, index, plane=plane, slice=number, own_patient=True)[0].slice
            == expected
        )


@pytest.mark.parametrize(("method", "norm"), [("gftt", cv2.NORM_L1), ("orb", cv2.NORM_HAMMING)])
def test_stored_counts_equal_opencvs_pair_by_pair(method, norm, tmp_path):
    index, head = cbir.Index(tmp_path, method=method), colin().slicer[:, :, ::8]
    index.add(head)
    found = cbir.locate(picture(), index)
    kind = np.float32 if method == "gftt" else np.uint8
    stack, describe = cbir.read(head).stack("axial"), index.archive.method.describe
    for number, votes in enumerate(found.series.votes):
        theirs = describe(stack.slice(number)).descriptors.astype(kind)
        pairs = (
            cv2.BFMatcher(norm).knnMatch(found.features.descriptors.astype(kind), theirs, 2)
            if len(theirs) > 1
            else []
        )
        assert votes == sum(a.distance < 0.75 * b.distance for a, b in pairs)
    assert found.series.votes.max() > 20


def test_the_hemisphere_keeps_a_count_method_to_its_side(tmp_path):
    index = cbir.Index(tmp_path, method="orb")
    index.add(colin().slicer[::3], planes="sagittal")
    left, right = (
        cbir.locate(picture("sagittal", -30), index, hemisphere=side) for side in ("left", "right")
    )
    assert left.level_mm == pytest.approx(-30, abs=4)
    assert right.level_mm > -7
    assert left.side_known
    assert not cbir.locate(picture("sagittal", -30), index).side_known


def test_an_index_keeps_its_settings(tmp_path):
    cbir.Index(tmp_path, method="orb", preprocess="ebr").add(colin().slicer[:, :, ::8])
    assert cbir.locate(picture(level_mm=9), tmp_path).slice == 5
    assert cbir.Index(tmp_path).archive.method.preprocess == "rbe"
    with pytest.raises(cbir.UsageError, match="made with the method orb"):
        cbir.locate(picture(), tmp_path, method="gftt")
    with pytest.raises(cbir.UsageError, match="preprocessing rbe"):
        cbir.Index(tmp_path, preprocess="none").add(colin())


def test_each_preprocessing_step_does_its_job():
    view = View.of(np.pad(picture(), 30))
    turned = View.of(
        view.warped(
            about(rotation(14), view.size / 2, view.size / 2), view.pixels.shape[::-1]
        ).pixels
    )
    upright = preprocessing.apply(turned, "r", "axial")
    assert upright.to_original[:2, :2] == pytest.approx(rotation(-14), abs=0.05)
    small, large = (
        preprocessing.apply(View.of(view.resized(np.full(2, f)).pixels), "s", "axial")
        for f in (0.8, 1.2)
    )
    assert small.size == pytest.approx(large.size, rel=0.02)
    stripped = preprocessing.apply(view, "b", "axial").pixels
    assert not stripped[138, :45].any()
    assert stripped[138, 70:170].all()
    levelled = preprocessing.apply(view, "e", "axial").pixels
    assert np.percentile(levelled[levelled > 0], [25, 75]) == pytest.approx([64, 192], abs=8)


def test_hardnet_never_runs_on_random_weights(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with pytest.raises(cbir.CbirError, match="--weights"):
        cbir.locate(picture(), method="hardnet")
    torch.save({}, tmp_path / "empty.pth")
    with pytest.raises(cbir.InputError, match="HardNet weights"):
        cbir.locate(picture(), method="hardnet", weights=tmp_path / "empty.pth")


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "cbir.baselines.hardnet", raising=False)
    monkeypatch.setitem(sys.modules, "kornia.feature", None)
    with pytest.raises(cbir.CbirError, match=r"pip install '\.\[hardnet\]'"):
        cbir.locate(picture(), method="hardnet")


def test_a_count_method_indexes_what_is_no_brain(tmp_path):
    noise = np.random.default_rng(0).random((60, 60, 8), np.float32)
    index = cbir.Index(tmp_path, method="gftt")
    index.add(nib.Nifti1Image(noise, np.eye(4)))
    assert cbir.locate(nib.Nifti1Image(noise, np.eye(4)), index, slice=5).slice == 5
    assert index.scans[0].to_atlas is None


def test_a_method_plugs_in_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from cbir.baselines.orb import Orb\nclass Mine(Orb): name = 'mine'"
    )
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[cbir.methods]\nmine = mine:Mine")
    monkeypatch.syspath_prepend(tmp_path)
    cbir.Index(tmp_path / "index", method="mine").add(colin().slicer[:, :, ::8])
    assert cbir.locate(picture(level_mm=9), tmp_path / "index").slice == 5
