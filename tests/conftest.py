import os
import shutil

import pytest
from hypothesis import settings

import cbir
from cbir.data import ITK_HEAD
from heads import colin, person, picture, save

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

METADATA = """file,patient,age,diagnosis,Patient Name,date_of_birth
a.nii.gz,007,34,healthy,Alonso Quixote,1947-09-29
b.nii.gz,p2,71,<b>MS</b>,Sancho Panza,1950-01-01
b2.nii.gz,p2,72,=1+1,Sancho Panza,1950-01-01
wide.nii.gz,p3,80,Hydrocephalus,Dulcinea Toboso,1940-02-02
"""


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["CBIR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """A folder of five scans of four people."""
    folder = tmp_path_factory.mktemp("scans")
    for name, image in {
        "a": person(1),
        "b": person(2),
        "b2": person(2, 0.03),
        "wide": person(3, 0.55),
    }.items():
        save(image, folder / f"{name}.nii.gz")
    shutil.copy(ITK_HEAD, folder / "itk.nii.gz")
    return folder


@pytest.fixture(scope="session")
def index(tmp_path_factory, scans):
    """Those scans in the axial plane, with metadata, and Colin27 as an atlas. Not to be changed."""
    folder = tmp_path_factory.mktemp("index")
    (folder / "table.csv").write_text(METADATA)
    made = cbir.Index(folder / "index")
    made.add(scans, planes="axial", metadata=folder / "table.csv")
    made.add(colin(), name="colin", atlas=True, planes=["axial", "coronal", "sagittal"])
    return made


@pytest.fixture
def scratch_index(index, tmp_path):
    """A copy of that index."""
    return cbir.Index(shutil.copytree(index.path, tmp_path / "copy"))


@pytest.fixture(scope="session")
def png(tmp_path_factory):
    """An axial slice of Colin27 at z = 12 mm."""
    return save(picture(), tmp_path_factory.mktemp("query") / "slice.png")
