"""Nothing leaks, no work is lost, and no input ends in a traceback."""

import gzip
import os
import shutil
import subprocess
import sys
import zipfile

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLosslessSV1

import cbir
import dicoms
from cbir.data import ATLAS
from cbir.io.isolated import isolated
from cbir.model.model import shipped
from heads import CBIR, colin, lines, person, picture, run, save, thick, values_of

WATCHED = """
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("network", event, file=sys.stderr)
sys.addaudithook(watch)
from cbir_cli.main import main
main()
"""


def test_nothing_is_written_at_home_and_no_connection_is_opened(png, tmp_path):
    (home := tmp_path / "home").mkdir()
    names = "PATH", "CBIR_CACHE"
    environment = {name: os.environ[name] for name in names} | {"HOME": str(home)}
    command = [sys.executable, "-c", WATCHED, "locate", *[png] * 8, "--plot", tmp_path / "a.png"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0
    assert "network" not in done.stderr
    assert list(home.rglob("*")) == []


def test_an_input_or_a_users_file_is_never_replaced(png, scans, tmp_path):
    query = shutil.copy(png, tmp_path / "q.png")
    (tmp_path / "a_labels.nii.gz").write_text("a week of work")
    (tmp_path / "demo.png").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for words in (
        ("locate", query, "--plot", query),
        ("register", scans / "a.nii.gz", "-o", tmp_path, "--labels"),
        ("demo", "-o", tmp_path),
    ):
        done = run(*words)
        assert (done.returncode != 0, "Traceback" in done.stderr) == (True, False)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_an_output_of_its_own_is_replaced(tmp_path):
    sizes = set()
    for level in (0, 30):
        cbir.plot(cbir.locate(picture(level_mm=level)), tmp_path / "plot.png")
        sizes.add((tmp_path / "plot.png").stat().st_size)
    assert len(sizes) == 2


def test_the_demo_leaves_an_index_of_the_users_alone(scratch_index):
    folder = scratch_index.path.rename(scratch_index.path.with_name("index"))
    assert run("demo", "-o", folder.parent).returncode != 0
    assert len(cbir.Index(folder).scans) == 6


def test_itk_agrees_when_sform_and_qform_differ(tmp_path):
    image, other = nib.Nifti1Image(values_of(colin()), None), colin().affine.copy()
    other[1, 3] += 25
    image.set_sform(colin().affine, 2)
    image.set_qform(other, 1)
    nib.save(image, path := tmp_path / "head.nii")
    lines("register", path, "-o", tmp_path, "--resampled", "--labels")
    moving = sitk.ReadImage(path, sitk.sitkFloat32)
    transform = sitk.ReadTransform(str(tmp_path / "head_affine.tfm"))
    theirs = sitk.GetArrayFromImage(sitk.Resample(moving, sitk.ReadImage(ATLAS), transform)).T
    brain = values_of(nib.load(ATLAS)) > 0
    assert np.abs(theirs - values_of(nib.load(tmp_path / "head_resampled.nii.gz")))[brain].max() < 1
    labels = sitk.ReadImage(tmp_path / "head_labels.nii.gz")
    assert labels.GetOrigin() == pytest.approx(moving.GetOrigin())


def test_repair_keeps_the_sound_and_rereads_what_it_can(tmp_path, monkeypatch):
    monkeypatch.setattr("cbir_indexes.writer.SEGMENT_BYTES", 1)
    index, segments = cbir.Index(tmp_path / "index"), {}
    (tmp_path / "t.csv").write_text("file,age\nkept.nii,1\nreread.nii,2\nlost.nii,3")
    for seed, name in enumerate(("kept", "reread", "lost"), 1):
        index.add(save(thick(person(seed)), tmp_path / f"{name}.nii"), metadata=tmp_path / "t.csv")
        (segments[name],) = set(index.path.glob("*.segment")) - set(segments.values())
    for path in (segments["reread"], segments["lost"], tmp_path / "lost.nii"):
        path.unlink()
    with pytest.raises(cbir.StoreError, match=r"(?s)(?=.*reread)(?=.*lost)(?!.*kept,)"):
        index.check()
    report = index.repair()
    index.check()
    assert (report.reread, report.lost) == (["reread"], ["lost"])
    found = {hit.volume: hit.metadata["age"] for hit in cbir.search(picture(), index)}
    assert found == {"kept": "1", "reread": "2"}


def test_a_decoder_that_dies_costs_only_its_file():
    with pytest.raises(cbir.InputError, match=r"bad\.dcm"):
        isolated("bad.dcm", os.abort)
    assert isolated("good.dcm", abs, -2) == 2


def test_a_damaged_compressed_file_fails_alone_by_name(tmp_path):
    dataset = dicoms.series(colin())[42]
    dataset.file_meta.TransferSyntaxUID = JPEGLosslessSV1
    dataset.PixelData = encapsulate([b"\xff\xd8\xff\xc3" + np.random.default_rng(0).bytes(900)])
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    (path,) = dicoms.write([dataset], tmp_path / "in")
    report = cbir.Index(tmp_path / "index").add([path, thick(colin())])
    assert (len(report.added), [error.source for error in report.failed]) == (1, [str(path)])


def test_a_file_that_inflates_without_end_is_refused(tmp_path):
    header = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 9 9 9\nencoding: gzip\n\n"
    (tmp_path / "bomb.nrrd").write_bytes(header + gzip.compress(bytes(300 << 20), 1))
    with pytest.raises(cbir.InputError, match=r"bomb\.nrrd"):
        cbir.read(tmp_path / "bomb.nrrd")


@pytest.mark.parametrize("name", ["what?", "a:b", "it's [1]*", os.fsdecode(b"caf\xe9")])
def test_odd_names_in_paths(name, tmp_path):
    scan = save(thick(colin()), tmp_path / f"{name}.nii")
    assert run("index", "add", tmp_path / name, scan).returncode == 0
    assert cbir.search(picture(), tmp_path / name)[0].slice == 14
    assert cbir.Index(tmp_path / name).add(scan).already_there


def test_a_full_standard_output_is_one_line(png):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([*CBIR, "locate", png, "--json"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


def test_an_interrupted_commit_keeps_the_last(scratch_index, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = set(scratch_index.path.iterdir())
    monkeypatch.setattr("cbir_indexes.writer._swap", interrupt)
    with pytest.raises(KeyboardInterrupt):
        scratch_index.remove("a")
    assert set(scratch_index.path.iterdir()) == before


def test_a_very_long_condition(index):
    where = " or ".join(f"age = {age}" for age in range(72, 1572))
    assert {hit.volume for hit in cbir.search(picture(), index, where=where)} == {"b2", "wide"}


def test_weights_with_another_layout_are_refused(tmp_path):
    model = shipped()
    swapped = model.replace(coordinates=model.part("appearance.onnx"))
    (tmp_path / "swapped.model").write_bytes(swapped.content)
    with zipfile.ZipFile(tmp_path / "empty.model", "w") as empty:
        empty.writestr("notes.txt", "")
    for name in ("swapped.model", "empty.model"):
        with pytest.raises(cbir.InputError, match=r"weights|model"):
            cbir.locate(picture(), weights=tmp_path / name)
