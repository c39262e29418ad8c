"""`register` against the manifest's truth and beside ANTs, and `select` against that truth."""

import subprocess

import nibabel as nib
import numpy as np
from scipy.spatial.transform import Rotation

import cbir
import corpus
from cbir.atlas.atlas import ICBM152
from cbir.core.geometry import through, transform
from cbir.data import ATLAS
from corpus import report, seconds


def accuracy(scans: list) -> None:
    atlas, rng = cbir.read(ATLAS), np.random.default_rng(0)
    brain = transform(atlas.affine[:3], np.argwhere(atlas.voxels)[::200])
    errors = {}
    for member in scans:
        image = nib.load(corpus.path(member))
        for degrees in (0, 30):
            axis, turn = rng.standard_normal(3), np.eye(4)
            turn[:3, :3] = Rotation.from_rotvec(
                np.radians(degrees) * axis / np.linalg.norm(axis)
            ).as_matrix()
            found = (
                cbir.register(
                    nib.Nifti1Image(np.asarray(image.dataobj), turn @ image.affine)
                ).to_atlas
                @ turn
            )
            misses = transform((found @ np.linalg.inv(member.to_mni))[:3], brain) - brain
            errors.setdefault((member.group == "healthy", degrees), []).append(
                np.linalg.norm(misses, axis=1).mean()
            )
    for (is_healthy, degrees), found in errors.items():
        limit = 2 if is_healthy else 4
        what = f"register {'healthy' if is_healthy else 'others'}, header turned {degrees}"
        report(
            what,
            n=len(found),
            limit_mm=limit,
            within=100 * np.mean(np.array(found) <= limit),
            median_mm=np.median(found),
            worst_mm=max(found),
        )


def selection(scans: list) -> None:
    """The true slices are those of which some pixel lands on the structure."""
    labels = ICBM152.labels
    regions = {name: labels.find(name)[0] for name in ("thalamus", "hippocampus", "cerebellum")}
    counts = {name: np.zeros(3) for name in regions}
    for member in scans:
        volume = member.volume()
        grid = volume.stack(volume.acquired_plane).grid
        pixels = [np.arange(length, dtype=float) for length in grid.shape]
        present = [
            set(np.unique(labels.cut(through(member.to_mni, grid.pose(k)), *pixels)))
            for k in range(len(grid))
        ]
        for name, chosen in regions.items():
            true = {k for k, seen in enumerate(present) if seen & set(chosen)}
            found = set(cbir.select(volume, name).slices)
            counts[name] += len(true), len(true & found), len(found - true)
    for name, (true, right, extra) in counts.items():
        report(
            f"select {name}", slices=int(true), found=100 * right / true, extra=100 * extra / true
        )


def speed(scans: list) -> None:
    import ants

    fixed = ants.image_read(str(ATLAS))
    cbir.register(corpus.path(scans[0]))
    ours, cold, theirs = np.mean(
        [
            (
                seconds(cbir.register, file),
                seconds(
                    subprocess.run, ["cbir", "register", file], check=True, capture_output=True
                ),
                seconds(
                    lambda file=file: ants.registration(fixed, ants.image_read(str(file)), "Affine")
                ),
            )
            for file in map(corpus.path, scans)
        ],
        axis=0,
    )
    report("register", s=ours, cold_command_s=cold, ants_s=theirs, times_faster=theirs / ours)


if __name__ == "__main__":
    options = corpus.arguments(__doc__)
    everyone = corpus.members(options.manifest, options.split)
    accuracy(everyone)
    selection(everyone)
    speed(corpus.members(options.manifest, options.split, "healthy")[:4])
