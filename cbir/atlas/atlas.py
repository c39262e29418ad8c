"""`Atlas`, and the one that ships."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cbir.atlas.labels import LabelMap
from cbir.core.brain import BrainMask
from cbir.core.images import Volume
from cbir.data import ATLAS, LABELS
from cbir.io.readers import read_volume


@dataclass(frozen=True, eq=False)
class Atlas:
    """A brain-only image with RAS voxels of 1 mm in MNI space, and its labels. Read when used."""

    name: str
    image_file: Path
    labels_file: Path

    @cached_property
    def image(self) -> Volume:
        """Its voxels."""
        return read_volume(self.image_file)

    @cached_property
    def mask(self) -> BrainMask:
        """Where the image is not zero."""
        voxels = np.ascontiguousarray(np.pad(self.image.values > 0, 1))
        return BrainMask(voxels, self.image.affine[:3, 3] - 1)

    @cached_property
    def labels(self) -> LabelMap:
        """Its structures."""
        return LabelMap.decode(self.labels_file.read_bytes())


ICBM152 = Atlas("icbm152", ATLAS, LABELS)
