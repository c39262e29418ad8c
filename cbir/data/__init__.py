"""The files that ship with the package. NOTICE.md beside them gives their sources and terms."""

from pathlib import Path

_FOLDER = Path(__file__).parent

ATLAS = _FOLDER / "icbm152.nii.gz"
BRAIN_MASK = _FOLDER / "brain_mask.npz"
TEMPLATE = _FOLDER / "template.npz"
MEAN_HEAD = _FOLDER / "mean_head.npz"
USUAL = _FOLDER / "usual.npz"
LABELS = _FOLDER / "labels.npz"
WEIGHTS = _FOLDER / "dense.onnx"
COLIN27 = _FOLDER / "colin27.nii.gz"
ITK_HEAD = _FOLDER / "itk_head.nii.gz"
