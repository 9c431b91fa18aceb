import json
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

from ssl_trainers import UserError, embed, rank, train
from ssl_trainers.cli.main import main
from ssl_trainers.evaluation.embedding import Embedding
from tests.helpers import CLASSES, pixels_of

CROPS = ["center", "top_left", "top_right", "bottom_left", "bottom_right"]


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("metric") / "run"
    settings = {"width": 0.25, "batch_p": 3, "embedding_dim": 6, "crop_augment": True}
    train("metric", data / "train", out, steps=60, metric="cosine", **settings)
    return out


@pytest.fixture(scope="module")
def files(run, data):
    return [
        embed(run, data / name, run / f"{name}.h5", crop_augment="center")
        for name in ("val", "train")
    ]


def read(path):
    with h5py.File(path) as file:
        return {name: file[name][:] for name in file}


def test_ten_views_are_stored_and_combined_whatever_the_batch(run, data, files, tmp_path):
    views = {"flip_augment": True, "crop_augment": "five", "aggregator": "normalized_mean"}
    stored = read(embed(run, data / "val", tmp_path / "ten.h5", batch_size=4, **views))
    names = [f"{side}_{crop}" for side in ("original", "original_flip") for crop in CROPS]
    assert stored["augmentation_types"].astype(str).tolist() == names
    assert (stored["emb_aug"].shape, stored["emb"].dtype) == ((10, 21, 6), np.float32)
    mean = stored["emb_aug"].mean(axis=0)
    np.testing.assert_allclose(stored["emb"], mean / np.linalg.norm(mean, axis=1)[:, None], 1e-5)
    centre = read(files[0])
    assert "emb_aug" not in centre
    np.testing.assert_allclose(stored["emb_aug"][0], centre["emb"], atol=1e-5)
    assert [p.split(b"/")[0] for p in stored["paths"]] == list(stored["identities"])


def test_flipping_precedes_cropping_and_no_slack_still_gives_crops():
    image = np.arange(7 * 6).reshape(7, 6, 1)
    options = Embedding(flip_augment=True, crop_augment="five", aggregator="mean")
    views = options.views((4, 3), (7, 6))
    np.testing.assert_array_equal(
        views["original_flip_center"].cut(image), image[:, ::-1][1:5, 1:4]
    )
    np.testing.assert_array_equal(views["original_flip_top_left"].cut(image), image[:4, :2:-1])
    assert {view.cut(image).shape for view in options.views((7, 6), (7, 6)).values()} == {(7, 6, 1)}
    assert list(Embedding(crop_augment="avgpool").views((4, 3), (7, 6))) == ["original_avgpool"]


def test_embed_says_what_does_not_fit(run, data, tmp_path, messages):
    with pytest.raises(UserError, match="need an --aggregator"):
        embed(run, data / "val", tmp_path / "e.h5", flip_augment=True)
    with pytest.raises(UserError, match="--aggregator combines views"):
        embed(run, data / "val", tmp_path / "e.h5", aggregator="mean")
    stored = read(embed(run, data / "val", tmp_path / "e.h5", layer="features"))
    assert stored["emb"].shape == (21, 64)
    assert stored["augmentation_types"].tolist() == [b"original_resize"]
    assert "Only one of training and embedding crops" in messages.text


def test_rank_from_the_command_line(files, tmp_path, capsys):
    flags = ["--query", files[0], "--gallery", files[1], "--out", tmp_path, "--use-market-ap"]
    assert main(["rank", *map(str, flags)]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["metric"], results["excluder"], len(results["CMC"])) == ("cosine", "none", 48)
    assert 0.8 < results["mAP"] == results["market_mAP"] == pytest.approx(np.mean(results["aps"]))
    assert f"rank-1 {results['CMC'][0]:.4f}" in capsys.readouterr().out
    assert pixels_of(tmp_path / "matches.png").std() > 10
    first = json.loads((tmp_path / "matches.json").read_text())[0]
    assert first["query"].split("/")[0] == first["nearest"][0].split("/")[0] == CLASSES[0]


def test_a_file_against_itself_leaves_each_image_out(files, tmp_path):
    results = rank(files[0], files[0], tmp_path, nmi=False)
    assert (results["excluder"], "nmi" in results) == ("diagonal", False)
    assert results["nearest_distance"] > 1e-5


def test_images_without_identities_are_ranked_against_real_ones(
    run, data, files, tmp_path, messages
):
    (tmp_path / "made").mkdir()
    copied = shutil.copy(data / "train/down/005.png", tmp_path / "made/000000.png")
    Image.fromarray(255 - pixels_of(copied)).save(tmp_path / "made/000001.png")
    made = embed(run, tmp_path / "made", tmp_path / "made.h5", crop_augment="center")
    assert rank(made, files[1], tmp_path)["mAP"] is None
    assert "No identities in" in messages.text
    first = json.loads((tmp_path / "matches.json").read_text())[0]
    assert (first["nearest"][0], round(first["distances"][0], 5)) == ("down/005.png", 0)
    assert (tmp_path / "matches.png").exists()


def bare(folder, name, vectors, manifest):
    with h5py.File(folder / f"{name}.h5", "w") as file:
        file["emb"] = np.array(vectors, np.float64)
    (folder / f"{name}.csv").write_text(manifest)
    return folder / f"{name}.h5", folder / f"{name}.csv"


def test_files_with_only_emb_take_their_manifests(tmp_path, messages):
    query, query_data = bare(tmp_path, "q", [[0], [9]], "007,0007_c1s1_1.jpg\n8,0008_c1s1_1.jpg\n")
    rows = "7;0007_c1s1_2.jpg\n-1;-1_c2s1_1.jpg\n3;0003_c1s1_1.jpg\n7;0007_c2s1_1.jpg\n"
    gallery, gallery_data = bare(tmp_path, "g", [[1], [2], [3], [4]], rows)
    given = {"query_data": query_data, "gallery_data": gallery_data}
    results = rank(query, gallery, tmp_path / "out", excluder="market1501", **given)
    assert (results["aps"], results["CMC"]) == ([0.5, None], [0, 1, 1, 1])
    assert "1 of 2 queries have no match" in messages.text
    assert "No picture" in messages.text
    with pytest.raises(UserError, match="holds no paths"):
        rank(query, gallery, tmp_path / "out", excluder="duke")
    with pytest.raises(UserError, match=r"The 4 rows of .* are not the 2"):
        rank(query, gallery, tmp_path / "out", query_data=gallery_data)


def test_one_query_and_one_entry(tmp_path):
    (query, manifest), (gallery, other) = (bare(tmp_path, n, [[1, 2]], f"a,{n}.png") for n in "qg")
    results = rank(query, gallery, tmp_path / "out", query_data=manifest, gallery_data=other)
    assert (results["mAP"], results["CMC"]) == (1, [1])
    alone = rank(query, query, tmp_path / "out", query_data=manifest, gallery_data=manifest)
    assert (alone["mAP"], alone["nearest_distance"]) == (None, None)


@pytest.mark.parametrize(
    ("vectors", "complaint"),
    [([[np.nan] * 6], "Rows 0 of .* not finite"), ([1, 2], "a row per image"), ([[1]], "1 values")],
)
def test_faulty_embeddings_are_refused(files, tmp_path, vectors, complaint):
    with pytest.raises(UserError, match=complaint):
        rank(bare(tmp_path, "q", vectors, "")[0], files[1], tmp_path / "out")
    with pytest.raises(UserError, match="not an HDF5 file"):
        rank(tmp_path / "q.csv", files[1], tmp_path / "out")
