"""DICOM series for the tests."""

import copy

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from heads import values_of

NAME, PATIENT_ID, BIRTH_DATE = "Quixote^Alonso", "MRN-4417-0093", "19470929"


def series(image, patient=PATIENT_ID, **tags):
    """Return one dataset for each slice along the last axis."""
    lps, uid, study = np.diag([-1, -1, 1, 1]) @ image.affine, generate_uid(), generate_uid()
    size = np.linalg.norm(lps[:3, :3], axis=0)
    datasets = []
    for number, pixels in enumerate(values_of(image).T):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.set_pixel_data(np.ascontiguousarray(pixels, np.uint16), "MONOCHROME2", 16)
        dataset.update(
            {
                "SOPClassUID": MRImageStorage,
                "Modality": "MR",
                "ImageType": ["ORIGINAL", "PRIMARY"],
                "PatientName": NAME,
                "PatientID": patient,
                "PatientBirthDate": BIRTH_DATE,
                "StudyInstanceUID": study,
                "SeriesInstanceUID": uid,
                "InstanceNumber": number + 1,
                "ImagePositionPatient": (lps @ [0, 0, number, 1])[:3].round(4).tolist(),
                "ImageOrientationPatient": (lps[:3, :2] / size[:2]).T.ravel().round(6).tolist(),
                "PixelSpacing": size[1::-1].round(5).tolist(),
                **tags,
            }
        )
        datasets.append(dataset)
    return datasets


def enhanced(datasets):
    """Return a series as one multi-frame dataset, with its frames in reverse."""

    def item(**tags):
        made = Dataset()
        made.update(tags)
        return [made]

    whole, frames = copy.deepcopy(datasets[0]), datasets[::-1]
    whole.set_pixel_data(np.stack([frame.pixel_array for frame in frames]), "MONOCHROME2", 16)
    whole.SOPClassUID = EnhancedMRImageStorage
    whole.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=whole.ImageOrientationPatient),
        PixelMeasuresSequence=item(PixelSpacing=whole.PixelSpacing),
    )
    whole.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=frame.ImagePositionPatient))[0]
        for frame in frames
    ]
    del whole.ImagePositionPatient, whole.ImageOrientationPatient, whole.PixelSpacing
    return whole


def write(datasets, folder, prefix="IM"):
    """Write files with no extension, named in no order, and return their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [
        folder / f"{prefix}{name}" for name in np.random.default_rng(0).permutation(len(datasets))
    ]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths
