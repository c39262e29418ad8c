"""Feed the readers damaged files for some minutes. Anything but a clear error is a fault."""

import collections
import resource
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import cv2
import nibabel as nib
import numpy as np
import SimpleITK as sitk  # noqa: N813

import cbir
from cbir.data import COLIN27
from cbir.io.tables import read_table
from corpus import report

SLOW_S = 5


def seeds(folder: Path) -> list[Path]:
    head = nib.load(COLIN27).slicer[::6, ::6, ::6]
    for name in ("a.nii", "a.nii.gz", "a.mgz"):
        nib.save(head, folder / name)
    image = sitk.ReadImage(folder / "a.nii", sitk.sitkUInt8)
    for name in ("a.nrrd", "a.mha", "a.mnc"):
        sitk.WriteImage(image, folder / name)
    (folder / "series").mkdir()
    for number in range(6):
        sitk.WriteImage(image[:, :, 12 + number], folder / f"series/{number}.dcm")
    shutil.copy(folder / "series/0.dcm", folder / "a.dcm")
    sitk.WriteImage(image[:, :, 15], folder / "packed.dcm", useCompression=True)
    for packing in ("zip", "gztar", "tar"):
        shutil.make_archive(folder / "a", packing, folder / "series")
    for name in ("a.png", "a.jpg", "a.tif", "a.webp"):
        cv2.imwrite(str(folder / name), np.asarray(head.dataobj, np.uint8)[..., 15])
    (folder / "a.csv").write_text('file,patient,age\na.nii,p1,72\n"b,c.nii",p2,"7,5"\n')
    return sorted(path for path in folder.iterdir() if path.is_file())


def damaged(content: bytes, rng: np.random.Generator) -> bytes:
    changed = bytearray(
        content[: rng.integers(1, len(content))] if rng.random() < 0.15 else content
    )
    reach = min(len(changed), rng.choice([100, 400, 1200, len(changed)]))
    for place in rng.integers(reach, size=rng.integers(1, 6)):
        changed[place] = rng.choice([0, 255, 127, ord("9"), ord("-"), rng.integers(256)])
    return bytes(changed)


def main(folder: Path, minutes: float) -> None:
    paths, rng, outcomes = seeds(folder), np.random.default_rng(), collections.Counter()
    end = time.monotonic() + 60 * minutes
    while (start := time.monotonic()) < end:
        seed = paths[rng.integers(len(paths))]
        (path := folder / f"{outcomes.total()}-{seed.name}").write_bytes(
            damaged(seed.read_bytes(), rng)
        )
        try:
            if seed.suffix == ".csv":
                read_table(path, any_of=("file",))
            elif isinstance(image := cbir.read(path), cbir.Slice):
                cbir.locate(image)
            else:
                image.stack(image.acquired_plane).slice(0)
            outcome = "read"
        except cbir.CbirError:
            outcome = "refused"
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            outcome = f"FAULT {seed.name} {type(error).__name__} {place.filename}:{place.lineno}"
        outcomes[f"SLOW {seed.name}" if time.monotonic() - start > SLOW_S else outcome] += 1
        path.unlink()
    report("fuzz", peak_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, **outcomes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), float(sys.argv[1]))
