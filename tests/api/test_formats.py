"""Volumes and Parquet rows go through the commands, and no header's identifier comes out."""

import os
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

from ssl_trainers import embed, fit, inspect, predict, resume, train
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.first_release import reading_as_first_released
from tests.helpers import CLASSES, assert_same_bits, read_csv, state, stripes, write_folder
from tests.scans import dicom, save, write_parquet

SECRETS = {"PatientName": "Zwicky^Fritz", "PatientID": "MRN7391", "StudyInstanceUID": "1.2.0987654"}


def test_dicom_is_fitted_by_series_and_names_nobody(pretrained, tmp_path, messages, capfd):
    """Each series has one picture and a random class, so only a divided series could be learned."""
    random, data, out = np.random.default_rng(0), tmp_path / "data", tmp_path / "out"
    with warnings.catch_warnings(action="ignore"):  # The UID is invalid, so pydicom would quote it.
        for series, picture in enumerate(random.integers(0, 200, (12, 16, 16))):
            own = {name: f"{secret}{series // 2}" for name, secret in SECRETS.items()}
            frames = (picture + random.integers(0, 3, (5, 16, 16))).astype(np.uint8)
            save(dicom(frames, **own), data / CLASSES[series % 3] / f"IM{series}")
        broken = save(dicom(frames, RescaleSlope="1234567", **own), data / "broken.dcm")
    broken.write_bytes(broken.read_bytes().replace(b"1234567", b"MRN7391"))
    messages.clear()
    with warnings.catch_warnings(record=True) as caught:
        assert list(inspect(data, out / "look")["skipped"]) == ["broken.dcm"]
        assert fit(data, out / "model", encoders=pretrained, minutes=0.01)["accuracy"] < 0.7
        train(
            "supervised",
            data,
            out / "run",
            steps=1,
            width=0.125,
            batch_size=4,
            group_by="patient",
            held_out_fold=1,
        )
        embed(out / "run", data, out / "all.h5")
    assert RunFolder(out / "run").read().data.count in (40, 50)
    with h5py.File(out / "all.h5") as file:
        assert file["paths"].asstr()[1] == "across/IM0#1"
    files = [*out.rglob("*"), *Path(os.environ["SSL_TRAINERS_CACHE"]).rglob("*.json")]
    said = [messages.text, *capfd.readouterr(), *(str(one.message) for one in caught)]
    everything = b"".join([*map(str.encode, said), *(f.read_bytes() for f in files if f.is_file())])
    assert [secret for secret in SECRETS.values() if secret.encode() in everything] == []


def test_predicted_rows_of_parquet_serve_as_a_manifest(pretrained, tmp_path):
    images, labels = stripes(30, seed=0)
    pool = write_parquet(tmp_path / "pool.parquet", images, labels, site=np.arange(30) // 6)
    fit(pool, tmp_path / "first", encoders=pretrained, minutes=0.01, group_by="site")
    predict(tmp_path / "first", pool, tmp_path / "predicted.csv")
    paths = [row["path"] for row in read_csv(tmp_path / "predicted.csv")]
    rows = [f"{paths[n]},{CLASSES[labels[n]] * (n < 18)}" for n in range(24)][::-1]
    (tmp_path / "todo.csv").write_text("\n".join(["path,label", *rows]))
    results = fit(tmp_path / "todo.csv", tmp_path / "second", encoders=pretrained, minutes=0.01)
    assert results["labelled_images"] == 18
    assert results["accuracy"] > 0.8


@pytest.mark.parametrize("kind", ["stacks", "pictures"])
def test_an_earlier_run_reads_its_files_as_it_did(tmp_path, kind):
    data, run, images = tmp_path / "data", tmp_path / "run", stripes(8, seed=0)[0]
    if kind == "pictures":
        write_folder(data, images)
    save(dicom(images[0], "RGB"), data / "stray.dcm")
    for number, image in enumerate(images if kind == "stacks" else ()):
        stack = image.T.astype("u2")
        tifffile.imwrite(data / f"{number}.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    settings = {"steps": 1, "width": 0.125, "batch_size": 4}
    with reading_as_first_released():
        train("rotation", data, run, **settings)
    config = (run / "config.yaml").read_text()
    assert "  image_stacks: null\n" in config
    (run / "config.yaml").write_text(config.replace("  image_stacks: null\n", ""))
    unbroken = state(run)
    RunFolder(run).checkpoint().path.unlink()
    train("rotation", data, run, **settings) if kind == "stacks" else resume(run)
    assert_same_bits(state(run), unbroken)
    (data / "stray.dcm").unlink()
    embed(run, data, tmp_path / "all.h5")
    with h5py.File(tmp_path / "all.h5") as file:
        assert len(file["paths"]) == 8
