import nibabel as nib, numpy as np, types
from cbir.io.intensity import to_grey
def read_volume(p):
    i=nib.load(p); return types.SimpleNamespace(voxels=to_grey(np.asanyarray(i.dataobj)),affine=i.affine)
