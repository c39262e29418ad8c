import duckdb
import nibabel as nib
import numpy as np
import pytest

import cbir
from cbir.evaluation import independent
from cbir.evaluation.localisation import Localisation, read_expected
from cbir.io.names import Directory
from heads import colin, lines, mean_gap_mm, moved, person, run, save, values_of


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("cohort"), ["file,split,subject,kind,to_mni"]
    to_mni = cbir.register(colin()).to_atlas
    for seed, ventricles in enumerate([0, 0, 0.5, 0.5], 1):
        head = nib.Nifti1Image(values_of(person(seed, ventricles))[:: (-1) ** seed], colin().affine)
        image, motion = moved(head, (3 * seed, 0, 0), (0, 0, 2 * seed))
        save(image.slicer[:, :, ::2], folder / f"h{seed}.nii")
        matrix = " ".join(map(str, (to_mni @ np.linalg.inv(motion))[:3].ravel()))
        rows.append(f"h{seed}.nii,test,<i>{seed}</i>,{'wide' if ventricles else 'narrow'},{matrix}")
    (folder / "manifest.csv").write_text("\n".join([*rows, "missing.nii,train,x,narrow,"]))
    return folder / "manifest.csv"


@pytest.fixture
def evaluate(manifest, tmp_path):
    def call(experiment, scans=manifest, **options):
        return cbir.evaluate(
            experiment,
            scans,
            **{"output": tmp_path, "split": "test", "planes": ["axial"], "step_mm": 16} | options,
        )

    return call


def test_localisation_beats_the_baseline_and_its_table_follows_from_its_records(evaluate):
    found = evaluate("localisation", references=["atlas", "h1"])
    rows = {(row["method"], row["reference"]): row for row in found.tables["localisation"]}
    assert found.truth == "manifest matrices"
    assert rows["dense", "icbm152"]["accuracy"] > 65
    assert rows["dense", "icbm152"]["median_mm"] < rows["height", "icbm152"]["median_mm"]
    assert (rows["dense", "icbm152"]["patients"], rows["dense", "h1"]["patients"]) == (4, 3)
    with duckdb.connect(found.database) as database:
        sql = (
            "SELECT count(*), 100 * avg((error_mm <= 5)::INT), sum(error_mm) "
            "FROM localisation WHERE method = 'dense' AND reference = 'h1'"
        )
        assert database.sql(sql).fetchall()[0] == pytest.approx(
            [rows["dense", "h1"][k] for k in ("queries", "accuracy", "cumulative_mm")]
        )
    assert len(found.tables["confidence"]) == 2
    page = found.report.read_text()
    assert page.count("data:image/svg+xml") == 3
    assert "http" not in page


def test_a_grid_resumes_and_does_only_what_is_new(evaluate, monkeypatch):
    first, calls, work = evaluate("localisation", limit=2), [], Localisation.__call__
    monkeypatch.setattr(
        Localisation,
        "__call__",
        lambda self, member: calls.append(member.name) or work(self, member),
    )
    assert evaluate("localisation", limit=2).tables == first.tables
    assert evaluate("localisation", limit=3).tables["localisation"][0]["patients"] == 3
    assert calls == ["h3"]


def test_sagittal_is_judged_with_and_without_the_hemisphere(evaluate, scans):
    rows = evaluate("localisation", scans / "a.nii.gz", planes=["sagittal"]).tables["localisation"]
    accuracy = {row["hemisphere"]: row["accuracy"] for row in rows if row["method"] == "dense"}
    assert rows[0]["truth"] == "independent registration"
    assert accuracy["given"] > 80 > 70 > accuracy["not given"]


def test_the_independent_registration_finds_a_motion():
    shifted, motion = moved(colin(), (18, 3, -4), (4, 9, -6))
    assert (
        mean_gap_mm(
            independent.register(cbir.read(shifted)) @ motion, cbir.register(colin()).to_atlas
        )
        < 2
    )


def test_expected_slices_and_a_query_that_is_not_located(evaluate, tmp_path):
    (tmp_path / "truth.csv").write_text(
        "\ufeffFile;Slice;Expected\r\nh1.nii;25;84\r\n\r\nh1.nii;30;10\r\nh1.nii;53;180\r\n"
    )
    row = evaluate("localisation", truth=str(tmp_path / "truth.csv")).tables["localisation"][0]
    assert (row["truth"], row["queries"], row["not_located"]) == ("expected slices", 3, 1)
    assert row["cumulative_mm"] == pytest.approx(0 + 94 + 180, abs=12)


def test_the_median_offset_forgives_a_constant_error(evaluate):
    found = evaluate("localisation", truth="offset", limit=2)
    assert found.truth == "median offset"
    sql = "SELECT median(found - expected), stddev(expected - 4 * slice) FROM localisation"
    sql += " GROUP BY scan, method"
    with duckdb.connect(found.database) as database:
        assert np.array(database.sql(sql).fetchall()) == pytest.approx(np.zeros((4, 2)), abs=1e-6)


def test_robustness(evaluate):
    found = evaluate("robustness", methods=["dense", "orb"], preprocess=["e"], limit=1, step_mm=32)
    rows = {(row["method"], row["degradation"]): row for row in found.tables["robustness"]}
    assert len(rows) == 12
    assert rows["orb", "identity"]["r"] == rows["dense", "identity"]["r"] == 1
    assert 0.3 < rows["orb", "noise 30"]["r"] < 1
    assert rows["orb", "identity"]["keypoints"] > 100
    assert len(found.tables["by level"]) > 24


def test_retrieval_by_level_and_by_a_column(evaluate, tmp_path):
    (by_level, chance), (by_kind, _) = (
        evaluate("retrieval", relevant=r).tables["retrieval"] for r in ("level", "Kind")
    )
    assert by_level["items"] == 3 * 54
    assert (chance["method"], chance["map"] < 0.3, by_level["map"] > 0.7) == ("chance", True, True)
    assert (by_kind["items"], by_kind["nr"], by_kind["truth"]) == (3, 1, "metadata")
    with duckdb.connect(tmp_path / "results.duckdb") as database:
        sql = (
            "SELECT avg(1 / first_rank) FROM retrieval WHERE relevant = 'kind' AND method = 'dense'"
        )
        assert database.sql(sql).fetchall()[0][0] == pytest.approx(by_kind["map"])


def test_one_person_under_two_ids_is_left_out_and_said(evaluate, scans):
    found = evaluate("retrieval", [scans / f"{name}.nii.gz" for name in ("itk", "b", "b2")])
    assert found.notes == [
        "b and b2 are probably one person, so neither was matched with the other"
    ]
    with duckdb.connect(found.database) as database:
        sql = "SELECT DISTINCT items FROM retrieval WHERE scan IN ('b', 'b2')"
        assert database.sql(sql).fetchall() == [(128,)]  # the slices of the third alone


def test_the_command_names_its_truth_and_reports_a_bad_scan(manifest, tmp_path):
    options = "evaluate", "localisation", manifest, "--plane", "axial", "--step", 30, "-o", tmp_path
    assert lines(*options, "--split", "test")[0]["truth"] == "manifest matrices"
    done = run(*options, "--truth", "offset", "--csv")
    assert (done.returncode, done.stdout.splitlines()[0][:13]) == (1, "table,method,")
    assert "missing.nii" in done.stderr


def test_the_command_does_not_query_a_mere_reference(manifest, tmp_path):
    options = (
        "evaluate",
        "localisation",
        manifest,
        "--split",
        "test",
        "--plane",
        "axial",
        "-o",
        tmp_path,
    )
    rows = lines(*options, "--limit", 1, "--step", 30, "--reference", "atlas", "--reference", "h4")
    assert {row["patients"] for row in rows if row["table"] == "localisation"} == {1}
    assert run(*options, "--reference", "nobody").returncode == 2


def test_expected_slices_of_files_with_one_name_stay_apart(tmp_path):
    (tmp_path / "t.csv").write_text("file,slice,expected\nann/T1.nii,5,50\nbob/T1.nii,5,60")
    scans = Directory([("T1", "/data/ann/T1.nii"), ("T1-2", "/data/bob/T1.nii")])
    expected = {("T1", "", ""): {5: 50}, ("T1-2", "", ""): {5: 60}}
    assert read_expected(tmp_path / "t.csv", scans) == expected
    (tmp_path / "t.csv").write_text("file,slice,expected\nT1.nii,5,50")
    with pytest.raises(cbir.InputError, match="more of its path"):
        read_expected(tmp_path / "t.csv", scans)
