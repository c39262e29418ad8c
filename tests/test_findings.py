"""Search by what a slice shows."""

import pickle

import cv2
import nibabel as nib
import numpy as np
import pytest

import cbir
from heads import axial_of, colin, lines, person, picture, save, values_of, with_mass

FRONT, BACK = (30, 72, 44), (60, 34, 44)  # voxels: the left frontal and the right parietal lobe
BOX = (104, 56, 136, 88)  # the frontal mass in `axial_of`


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    save(with_mass(person(1), FRONT), folder / "front.nii")
    save(with_mass(person(2), BACK), folder / "back.nii")
    save(person(4), folder / "well.nii")
    save(person(3, 0.55), folder / "wide.nii")
    index = cbir.Index(folder / "index")
    index.add(sorted(folder.glob("*.nii")))
    return index


@pytest.fixture(scope="module")
def query():
    return axial_of(with_mass(person(9), FRONT), 44)


def names(result):
    return [hit.volume for hit in result]


def test_a_mass_finds_a_mass_in_the_same_place(clinic, query):
    result = cbir.search(query, clinic)
    assert (result[0].volume, result.alike, result.scope) == ("front", True, "level")
    assert result[0].score > 2 * result[1].score
    assert set(names(cbir.search(axial_of(person(9), 44), clinic))[:2]) == {"well", "wide"}


def test_over_the_brain_a_mass_is_found_at_another_level(clinic):
    low = axial_of(with_mass(person(9), (24, 50, 28)), 28)
    hits = cbir.search(low, clinic, scope="brain")[:2]
    assert set(names(hits)) == {"front", "back"}
    assert all(abs(hit.slice - 44) < 8 for hit in hits)


def test_the_output_says_when_nothing_is_alike(clinic):
    twice = axial_of(with_mass(with_mass(person(9), FRONT), BACK), 44)
    assert not cbir.search(twice, clinic, where="volume = well").alike


def test_a_score_does_not_depend_on_the_rest_of_the_index(clinic, query):
    among_all = {hit.volume: hit.score for hit in cbir.search(query, clinic)}
    assert cbir.search(query, clinic, where="volume = back")[0].score == pytest.approx(
        among_all["back"]
    )


def test_a_mask_is_a_box_an_array_or_a_picture(clinic, query, tmp_path):
    mask = np.zeros(query.shape, np.uint8)
    mask[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    results = [
        cbir.search(query, clinic, mask=given).to_dict()
        for given in (BOX, "104,56,136,88", mask > 0, save(mask, tmp_path / "mask.png"))
    ]
    assert all(result == results[0] for result in results)
    assert results[0]["scope"] == "brain"
    assert {hit["volume"] for hit in results[0]["hits"][:2]} == {"front", "back"}
    with pytest.raises(cbir.InputError, match="has a mask of"):
        cbir.search(query, clinic, mask=mask[1:])


def test_a_mask_chooses_between_two_findings(clinic):
    both = axial_of(with_mass(with_mass(person(9), FRONT), BACK), 44)
    assert names(cbir.search(both, clinic, mask=BOX, scope="level"))[0] == "front"
    assert names(cbir.search(both, clinic, mask=(44, 132, 76, 164), scope="level"))[0] == "back"


def test_a_volumes_mask_picks_its_slice(clinic, tmp_path):
    ill = with_mass(person(9), FRONT)
    changed = (values_of(ill) != values_of(person(9))).astype(np.uint8)
    mask = save(nib.Nifti1Image(changed, ill.affine), tmp_path / "mask.nii")
    result = cbir.search(ill, clinic, mask=mask, scope="level")
    assert (result.image.number, result[0].volume) == (pytest.approx(44, abs=1), "front")


@pytest.mark.parametrize("scope", ["level", "brain"])
def test_the_votes_fall_on_the_mass(clinic, query, scope):
    votes = cbir.search(query, clinic, scope=scope)[0].votes().query.picture(query.shape)
    row, column = np.unravel_index(votes.argmax(), votes.shape)
    assert (column, row) == pytest.approx((120, 72), abs=16)


def test_a_whole_scan_names_the_pair_of_slices(clinic):
    hit = cbir.search(with_mass(person(9), BACK), clinic, whole_scan=True)[0]
    assert hit.volume == "back"
    assert (hit.query_slice, hit.slice) == pytest.approx((44, 44), abs=6)


def test_a_query_may_be_the_name_of_a_scan(clinic):
    (found,) = lines("search", "front", "--index", clinic.path, "--whole-scan", "--scope", "brain")
    assert found["hits"][0]["volume"] == "back"
    assert len(found["hits"]) == 3


def test_a_liked_hit_lifts_its_like(clinic):
    query = axial_of(person(9), 44)
    before, after = (
        {hit.volume: hit.score for hit in cbir.search(query, clinic, scope="brain", like=like)}
        for like in ([], ["front"])
    )
    assert after["front"] / after["well"] > 1.2 * before["front"] / before["well"]


def test_a_dark_lesion_is_not_counted_as_ventricle(tmp_path):
    index = cbir.Index(tmp_path)
    index.add([colin(), with_mass(colin(), (28, 62, 48), 120)])
    sql = "SELECT ventricles_cm2, unusual_cm2 FROM slices WHERE slice = 48 ORDER BY entry"
    well, ill = index.sql(sql).fetchall()
    assert ill[0] < well[0] + 2.5
    assert ill[1] > well[1] + 2.5


def test_pictures_of_any_plane_are_indexed(tmp_path):
    for plane, level in (("axial", 12), ("axial", 50), ("coronal", -20), ("sagittal", 30)):
        save(picture(plane, level), tmp_path / f"in/{plane}{level}.png")
    index = cbir.Index(tmp_path / "index")
    assert len(index.add(tmp_path / "in").added) == 4
    assert names(cbir.search(picture("coronal", -22), index)) == ["coronal-20"]
    assert names(cbir.search(picture(level_mm=14), index)) == ["axial12"]
    assert len(cbir.search(picture(level_mm=14), index, scope="brain")) == 4


def test_embeddings_of_an_index_equal_those_of_its_files(clinic):
    found = clinic.embeddings()
    vector = cbir.embed(clinic.path.with_name("front.nii"))
    assert found.vectors[found.volumes.index("front")] @ vector > 0.999
    assert np.linalg.norm(found.vectors, axis=1) == pytest.approx(1, abs=0.01)
    each = clinic.embeddings(slices=True)
    nearest = (each.vectors @ cbir.embed(axial_of(with_mass(person(1), FRONT), 44))).argmax()
    assert (each.volumes[nearest], each.slices[nearest]) == ("front", pytest.approx(44, abs=5))


class Thumbnail(cbir.EmbeddingMethod):
    name = "thumbnail"

    def embed(self, picture):
        small = cv2.resize(picture, (16, 16), interpolation=cv2.INTER_AREA)
        return small - small.mean()


def test_a_users_own_embedding_locates_and_searches(tmp_path, monkeypatch):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1")
    points = "[cbir.methods]\nthumbnail = test_findings:Thumbnail"
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    index = cbir.Index(tmp_path / "index", method="thumbnail")
    index.add(colin().slicer[:, :, ::4], name="colin")
    index.add(person(3, 0.55).slicer[:, :, ::4], name="wide")
    assert cbir.locate(picture(level_mm=17), index, reference="colin").slice == 11
    assert names(cbir.search(picture(level_mm=17), index)) == ["colin", "wide"]


def test_a_pickled_hit_never_becomes_another_patient(scratch_index):
    kept = pickle.dumps(cbir.search(picture(), scratch_index, where="volume = wide")[0])
    scratch_index.remove("wide", "colin")
    scratch_index.add(person(5).slicer[:, :, ::4])
    with pytest.raises(cbir.CbirError, match="removed"):
        _ = pickle.loads(kept).file
