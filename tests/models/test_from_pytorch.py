"""ViTs and ConvNeXts give the features of their own library, and serve as any backbone does.

tests/stored/pytorch.npz is from timm and transformers, by benchmarks/pytorch_reference.py.
"""

import json

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load_file, save_file

from benchmarks.pytorch_reference import seeded_pixels
from ssl_trainers import Config, UserError, features, fit, train, transfer
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.state.init_sources import open_init
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.decode.tiling import resized
from ssl_trainers.trainers.supervised.branches import TrainedBranch
from tests.helpers import state, stripes, write_folder
from tests.pytorch_folders import CASES, features_of, write_case

IMAGES, LABELS = stripes(12, seed=0, side=32)
QUICK = {"steps": 1, "batch_size": 4, "image_size": 32}


def weights_in(folder):
    source = open_init(str(folder))
    return source.read(source.names)


@pytest.mark.parametrize("case", CASES)
def test_features_are_those_of_the_library(case, tmp_path):
    expected = np.array(CASES[case]["features"])
    found = features_of(write_case(case, tmp_path), seeded_pixels())
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert np.abs(expected[0] - expected[1]).max() > 2e-3


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_shards_of_short_floats_give_what_one_file_does(dtype, tmp_path):
    whole, sharded = (write_case("transformers/vit", tmp_path / name) for name in "ab")
    short = {n: v.astype(dtype) for n, v in load_file(whole / "model.safetensors").items()}
    save_file({n: v.astype(np.float32) for n, v in short.items()}, whole / "model.safetensors")
    files = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(short)}
    for file in set(files.values()):
        save_file({n: v for n, v in short.items() if files[n] == file}, sharded / file)
    (sharded / "model.safetensors").unlink()
    (sharded / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    np.testing.assert_equal(weights_in(sharded), weights_in(whole))
    assert {values.dtype.name for values in weights_in(sharded).values()} == {"float32"}
    (sharded / "model-1.safetensors").unlink()
    with pytest.raises(UserError, match=r"model-1\.safetensors does not exist"):
        open_init(str(sharded))


@pytest.mark.parametrize(
    ("case", "changes", "reason"),
    [
        ("timm/vit", {"architecture": "vit_base_patch16_siglip_224"}, "siglip_224 is no network"),
        ("timm/vit", {"architecture": ""}, "no config.json beside it"),
        ("timm/vit", {"model_args": {"norm_layer": "rmsnorm"}}, "built with norm_layer=rmsnorm"),
        ("timm/vit", {"model_args": {"global_pool": "max"}}, "built with global_pool=max"),
        ("timm/vit", {"model_args": {"num_heads": 2, "act_layer": "silu"}}, "activation is silu"),
        ("timm/convnext", {"architecture": "convnextv2_tiny"}, "convnextv2_tiny is no network"),
        ("transformers/vit", {"model_type": "swin"}, "swin is no network"),
        ("transformers/dinov2", {"use_swiglu_ffn": True}, "gated"),
        ("transformers/convnext", {"hidden_act": "relu"}, "activation is relu"),
    ],
)
def test_a_refusal_says_why_and_what_works(case, changes, reason, tmp_path):
    with pytest.raises(UserError, match=f"{reason}.*ResNet.*ConvNeXt.*CLIP.*an ONNX file"):
        open_init(str(write_case(case, tmp_path, **changes)))


def test_a_variable_that_would_be_lost_and_a_pickle_are_refused(tmp_path):
    file = write_case("timm/vit", tmp_path) / "model.safetensors"
    save_file(load_file(file) | {"blocks.0.attn.q_norm.weight": np.ones(8)}, file)
    with pytest.raises(UserError, match=r"it has blocks\.0\.attn\.q_norm\.weight"):
        open_init(str(tmp_path))
    file.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="from safetensors alone"):
        open_init(str(tmp_path))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve a model whose main branch and tag v1 are two commits. Yield its name and the log."""
    commits = {None: "a" * 40, "v1": "b" * 40}
    for commit, case in zip(commits.values(), ("timm/vit", "timm/convnext"), strict=True):
        write_case(case, tmp_path / commit)
    write_case("timm/vit", tmp_path / "swin", architecture="swin_tiny")
    fetched = []

    def download(repository, name, revision):
        fetched.append(name)
        if not (path := tmp_path / commits.get(revision, revision) / name).exists():
            raise FileNotFoundError(name)
        return path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return f"someone/{tmp_path.name}", fetched


def test_a_revision_chooses_the_weights_and_its_commit_is_stored(hub, tmp_path):
    name, fetched = hub
    assert open_init(name).settings["model"] == "vit"
    train("rotation", IMAGES, tmp_path / "run", init=f"{name}@v1", **QUICK)
    record = RunFolder(tmp_path / "run").read()
    assert (record.settings["model"], record.settings["learning_rate"]) == ("convnext", 1e-4)
    assert record.revisions == {name: "b" * 40}
    fetched.clear()
    with pytest.raises(UserError, match="swin_tiny is no network"):
        open_init(f"{name}@swin")
    assert "model.safetensors" not in fetched


@pytest.mark.slow
def test_probes_and_fit_take_them_and_store_the_commits(hub, tmp_path):
    name, data = hub[0], (IMAGES, LABELS)
    options = {"image_size": 32, "baseline": False, "layers": ["block1", "features"]}
    results = transfer(name, data, data, tmp_path / "probe", **options)
    assert list(results["layer_accuracy"]) == ["block1", "features"]
    assert RunFolder(tmp_path / "probe").read().revisions == {name: "a" * 40}
    encoders = [f"{name}@v1", str(write_case("transformers/clip", tmp_path / "clip"))]
    fit(data, tmp_path / "fit", encoders=encoders, minutes=0.01)
    assert RunFolder(tmp_path / "fit").read().revisions == {name: "b" * 40}
    assert np.isfinite(features(tmp_path / "fit", IMAGES)).all()


def test_images_are_resized_as_the_weights_state(tmp_path):
    weights = write_case("timm/vit", tmp_path / "weights")  # bicubic, and 48 px
    write_folder(tmp_path / "images", IMAGES[:2])
    larger = [ImageOps.fit(Image.fromarray(x), (48, 48), Image.BICUBIC) for x in IMAGES[:2]]
    expected = features_of(weights, np.stack(larger))
    np.testing.assert_allclose(features(weights, tmp_path / "images"), expected, atol=1e-4)
    plain = write_case("transformers/vit", tmp_path / "plain")
    (plain / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    found = [TrainedBranch.open(str(folder)).branch.interpolation for folder in (weights, plain)]
    assert found == [None, "bilinear"]


def test_bicubic_overshoot_does_not_wrap_around():
    edge = np.uint8([[0, 0, 255, 255]] * 4)[..., None]
    assert (np.diff(resized(edge, (9, 9), False, "bicubic")[0, :, 0].astype(int)) >= 0).all()


def test_a_shrunk_encoder_keeps_whole_patches(tmp_path):
    assert TrainedBranch.open(str(write_case("timm/vit", tmp_path))).shrunk(0.875).branch.side == 40


@pytest.mark.slow
@pytest.mark.parametrize("case", ["timm/clip", "transformers/dinov2-registers"])
def test_mae_continues_from_them(case, tmp_path):
    weights = write_case(case, tmp_path / "weights")
    train("mae", IMAGES, tmp_path / "run", init=weights, **QUICK | {"steps": 2})
    before, after = weights_in(weights), state(tmp_path / "run")
    assert all(0 < np.abs(after[name] - before[name]).max() < 1e-4 for name in before)


@pytest.mark.parametrize(
    ("model", "args", "message"),
    [
        ("vit", {"blocks": 2}, "'blocks' is not among the --model-args of vit: depth, "),
        ("resnet18", {"depth": 2}, "of resnet18: none"),
        ("vit", {"depth": 0}, "depth takes a value such as 12, not 0"),
        ("convnext", {"depths": [1, 1]}, r"such as \[3, 3, 9, 3\]"),
        ("vit", {"heads": 5}, "5 heads do not divide 384"),
        ("dinov2", {"class_token": False}, "set pooling to mean or mean_then_norm"),
    ],
)
def test_wrong_model_args_are_named(model, args, message):
    with pytest.raises(UserError, match=message):
        _ = architecture(Config.parse({"model": model, "model_args": args})).family
