import pytest

import cbir
from cbir.data import WEIGHTS
from cbir.localisation.dense import Dense
from cbir.training import trainer
from heads import colin, picture, run, save

ROW = "head.nii,train,1 0 0 0 0 1 0 0 0 0 1 0"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    save(colin(), folder / "head.nii")
    (folder / "manifest.csv").write_text(f"file,split,to_mni\n{ROW}\nmissing.nii,eval,")
    return folder / "manifest.csv"


def test_a_run_that_is_cut_off_resumes_to_the_same_weights(manifest, tmp_path, monkeypatch):
    def cut_off(steps, _total, label):
        for number, step in enumerate(steps):
            if (label, number) == ("Training", 3):
                raise KeyboardInterrupt
            yield step

    monkeypatch.setattr(trainer, "CHECKPOINT_STEPS", 2)
    recipe = {"steps": 5, "batch_size": 4}
    cbir.train(manifest, tmp_path / "whole.onnx", **recipe)
    with pytest.raises(KeyboardInterrupt):
        cbir.train(manifest, tmp_path / "resumed.onnx", progress=cut_off, **recipe)
    with pytest.raises(cbir.InputError, match="another run"):
        cbir.train(manifest, tmp_path / "resumed.onnx", seed=1, **recipe)
    cbir.train(manifest, tmp_path / "resumed.onnx", **recipe)
    assert (tmp_path / "whole.onnx").read_bytes() == (tmp_path / "resumed.onnx").read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


def test_training_lowers_the_error(manifest, tmp_path):
    short, longer = (
        cbir.train(manifest, tmp_path / "w.onnx", steps=steps, batch_size=8) for steps in (1, 80)
    )
    assert longer["along_mm"] < 0.8 * short["along_mm"]


def test_adapted_weights_index_and_locate(manifest, tmp_path):
    weights = tmp_path / "mine.onnx"
    assert (
        run("train", manifest, "-o", weights, "--steps", 2, "--start-from", "shipped").returncode
        == 0
    )
    assert weights.read_bytes() != WEIGHTS.read_bytes()
    cbir.Index(tmp_path / "index", weights=weights).add(colin())
    weights.unlink()
    assert cbir.locate(picture(level_mm=13), tmp_path / "index").slice == pytest.approx(42, abs=2)


def test_other_files_are_refused_as_weights():
    with pytest.raises(cbir.InputError, match="weights"):
        Dense(weights=b"not a network").describe(cbir.read(picture()))


def test_the_weights_are_under_5_mb():
    assert WEIGHTS.stat().st_size < 5_000_000
