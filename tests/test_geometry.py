import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import cbir
from cbir.core import geometry
from cbir.core.atlas_grid import AtlasGrid
from cbir.core.options import PLANES
from cbir.core.resampling import View, rotation
from cbir.matching.pose import fit_affine, sides

seeds = st.integers(0, 2**32 - 1)
planes = st.sampled_from(PLANES)


def random_affine(rng):
    affine = np.eye(4)
    affine[:3, :3] = (
        Rotation.random(rng=rng).as_matrix() * rng.uniform(1, 4, 3) * rng.choice([-1, 1], 3)
    )
    affine[:3, 3] = rng.normal(0, 50, 3)
    return affine


@given(seeds, planes)
def test_a_pixel_of_a_slice_is_the_voxel_at_its_pose(seed, plane):
    rng = np.random.default_rng(seed)
    volume = cbir.read(nib.Nifti1Image(rng.random((9, 10, 11), np.float32), random_affine(rng)))
    stack = volume.stack(plane)
    number, column, row = rng.integers([len(stack), *stack.grid.shape])
    voxel = np.linalg.solve(volume.affine, [*stack.grid.pose(number) @ [column, row, 1], 1])[:3]
    assert_allclose(voxel, voxel.round(), atol=1e-6)
    assert (
        stack.slice(number).pixels[row, column] == volume.voxels[tuple(voxel.round().astype(int))]
    )


@given(
    st.permutations(range(3)), st.lists(st.sampled_from([-1, 1]), min_size=3, max_size=3), planes
)
def test_upright_slices_do_not_depend_on_the_voxel_order(order, signs, plane):
    image = nib.Nifti1Image(np.random.default_rng(0).random((41, 43, 45), np.float32), np.eye(4))
    volumes = [cbir.read(i) for i in (image, image.as_reoriented(np.column_stack([order, signs])))]
    middles = [stack.slice(len(stack) // 2) for stack in (v.stack(plane) for v in volumes)]
    first, second = (View.of(s.pixels).turned(s.to_upright).pixels for s in middles)
    assert (first == second).all()
    assert volumes[0].fingerprint == volumes[1].fingerprint


@given(seeds)
def test_a_view_knows_where_its_pixels_came_from(seed):
    rng = np.random.default_rng(seed)
    spot, rows_columns = rng.uniform(25, 35, 2), np.indices((60, 70))
    blob = 250 * np.exp(-((rows_columns[1] - spot[0]) ** 2 + (rows_columns[0] - spot[1]) ** 2) / 30)
    turn = rotation(90 * rng.integers(4)) * rng.choice([-1, 1], 2)
    view = View.of(blob.astype(np.uint8)).resized(rng.uniform(0.5, 2, 2)).turned(turn)
    centre = np.average(np.indices(view.pixels.shape)[::-1].reshape(2, -1), 1, view.pixels.ravel())
    assert_allclose(geometry.transform(view.to_original[:2], centre), spot, atol=0.15)


@given(planes, st.floats(-179, 179), st.floats(0, 40))
def test_plane_turn_and_tilt_are_read_off_a_pose(plane, turn, tilt):
    axes = geometry.upright_axes(plane)
    tilted = (
        Rotation.from_rotvec(np.radians(tilt) * axes[:, 0]).as_matrix() @ axes @ rotation(-turn)
    )
    pose = np.column_stack([0.7 * tilted, [3, 4, 5]])
    assert geometry.plane_of(pose) == plane
    assert geometry.tilt_deg(pose) == pytest.approx(tilt, abs=1e-4)
    assert geometry.turn_deg(pose) == pytest.approx(turn, abs=1e-4)


@given(seeds)
def test_a_frame_has_the_same_place_in_the_atlas_for_any_slice(seed):
    pose = random_affine(np.random.default_rng(seed))[:3, [0, 1, 3]]
    frame = AtlasGrid.of(pose)
    along = list(geometry.AXES[frame.plane][:2])
    assert_allclose(frame.pose[along, :2], -2 * np.eye(2), atol=1e-9)
    assert_allclose(pose @ frame.to_slice, frame.pose)


@given(seeds)
def test_the_affine_fit_shrugs_off_outliers(seed):
    rng = np.random.default_rng(seed)
    points, truth = rng.uniform(0, 100, (300, 2)), rng.normal(0, 1, (3, 3))
    targets = geometry.transform(truth, points)
    targets[:45] += rng.normal(0, 40, (45, 3))
    found = fit_affine(points, targets, np.ones(300)).matrix
    assert np.abs(geometry.transform(found - truth, points)).max() < 1


@given(st.floats(-40, 40))
def test_the_midline_of_a_sagittal_stack_is_found(midline):
    heights = np.arange(-70.0, 70, 8)
    away = np.abs(heights - midline) > 1.5
    assert (sides(heights, 1.1 * np.abs(heights - midline), 1.08) == np.sign(heights - midline))[
        away
    ].all()
