"""What commands do when files are in the way, cannot be written, or are not what they seem."""

import errno
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import ssl_trainers
from ssl_trainers.cli.main import main
from ssl_trainers.core.config.runtime import Compute, Runtime
from ssl_trainers.datasets.embeddings import read_embeddings
from ssl_trainers.datasets.hdf5 import new_hdf5
from ssl_trainers.utils.files import write_text
from ssl_trainers.utils.tables import write_csv
from tests.helpers import ROOT, read_csv

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")
RELEASE = ROOT / "tests" / "stored" / "release-4adf428"
DATA = RELEASE / "data.npz"

UNDER_A_SIZE_LIMIT = """import pathlib, resource, sys
import numpy as np
from ssl_trainers.datasets.hdf5 import new_hdf5
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import explaining_full_disk

for limit in (0, 1024, 8192, 300_000, 1_000_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        with explaining_full_disk(""), new_hdf5(pathlib.Path(sys.argv[1])) as (file, _):
            file["paths"] = [b"some/file.png"] * 10_000
            file["emb"] = np.ones((10_000, 32), "f")
    except UserError as error:
        print(error)
"""


def test_a_full_disk_is_a_message_that_names_the_file_and_keeps_the_earlier_one(tmp_path):
    (path := tmp_path / "a.h5").write_text("earlier")
    command = [sys.executable, "-c", UNDER_A_SIZE_LIMIT, path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count(f"{path} cannot be written (File too large)") == 5
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_two_embeds_to_one_file_both_succeed(tmp_path):
    with new_hdf5(path := tmp_path / "a.h5") as (slower, _):
        ssl_trainers.embed(RELEASE / "pretext", DATA, path)
        assert len(read_embeddings(path).vectors) == len(np.load(DATA)["images"])
        slower["emb"] = np.eye(2)
    np.testing.assert_array_equal(read_embeddings(path).vectors, np.eye(2))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("command", ["embed", "predict"])
@pytest.mark.parametrize("out", ["run/checkpoints/step-4.safetensors", "data.npz", "labels.csv"])
def test_commands_leave_checkpoints_inputs_and_manifests_alone(tmp_path, capsys, command, out):
    run, data = (
        shutil.copytree(RELEASE / "classifier", tmp_path / "run"),
        shutil.copy(DATA, tmp_path),
    )
    (tmp_path / "labels.csv").write_text("path,class\na.png,cat\n")
    before = (tmp_path / out).read_bytes()
    assert main([command, str(run), "--data", data, "--out", str(tmp_path / out)]) == 2
    assert out in capsys.readouterr().err
    assert (tmp_path / out).read_bytes() == before


def test_a_refusal_of_the_system_is_one_message(tmp_path, capsys, monkeypatch):
    assert main(["resume", str(tmp_path / ("a" * 300))]) == 2
    assert capsys.readouterr().err.count("\n") == 1

    def refuse(run):  # the tests may run as root, whom no folder keeps out
        raise PermissionError(errno.EACCES, "Permission denied", str(run.config_file))

    monkeypatch.setattr("ssl_trainers.core.state.run_folder.RunFolder.exists", refuse)
    assert main(["resume", "closed"]) == 2
    assert capsys.readouterr().err == (
        "error: closed/config.yaml cannot be used (Permission denied). Check its permissions, "
        "and those of the folders above it.\n"
    )


def test_a_name_that_is_not_utf8_spoils_no_table_or_page(tmp_path, messages):
    name = b"caf\xe9.png".decode(errors="surrogateescape")
    write_csv(path := tmp_path / "a.csv", {"path": [name, "café.png"], f"p({name})": [1, 2]})
    assert [row["path"] for row in read_csv(path)] == [r"caf\xe9.png", "café.png"]
    assert "not UTF-8" in messages.text
    write_text(path, f"{name} \ud800")
    assert path.read_text(encoding="utf-8") == r"caf\xe9.png \ud800"


def test_commands_say_when_a_run_is_unfinished(tmp_path, messages):
    run = shutil.copytree(RELEASE / "classifier", tmp_path / "run")
    ssl_trainers.predict(run, DATA, tmp_path / "a.csv")
    assert "unfinished" not in messages.text
    os.unlink(run / "checkpoints" / "step-4.safetensors")
    for call in (
        lambda: ssl_trainers.predict(run, DATA, tmp_path / "a.csv"),
        lambda: ssl_trainers.export(run, tmp_path / "a.keras"),
        lambda: ssl_trainers.write_report(run, tmp_path / "a.html"),
    ):
        messages.clear()
        call()
        assert messages.text.count(f"{run} is unfinished: it is at step 2 of 4.") == 1
    assert "is unfinished" in (tmp_path / "a.html").read_text()


def test_on_a_gpu_only_training_defaults_to_bfloat16():
    gpu, pictures = SimpleNamespace(has_bfloat16=True), SimpleNamespace(levels=())
    assert Compute().precision_on(gpu, pictures) == "float32"
    assert Compute(precision="bfloat16").precision_on(gpu, pictures) == "bfloat16"
    assert Runtime().precision_on(gpu, pictures) == "bfloat16"


def test_rank_says_that_its_rule_removed_the_matches(tmp_path, messages):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["emb"] = np.eye(4)
        file["paths"] = [f"000{n // 2}_c1s1_{n}.jpg".encode() for n in range(4)]
    results = ssl_trainers.rank(path, path, tmp_path / "out", excluder="market1501", nmi=False)
    assert results["mAP"] is None
    assert "4 of 4 queries lose every match to --excluder market1501" in messages.text
    assert "one camera" in messages.text
    assert "no match in the gallery" not in messages.text
