import shutil

import numpy as np
import pytest

from ssl_trainers import UserError, train
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.state.warm_start import warm_start
from tests.helpers import state
from tests.toys import Line


@pytest.fixture
def blank(pretrained):
    variables = {n: v for n, v in state(pretrained).items() if not n.startswith("optimizer/")}
    return {name: np.full_like(value, 7) for name, value in variables.items()}


def loaded_names(weights, **settings):
    trainer = Line(Config.parse(settings), data=None)
    return {name for name, value in warm_start(weights, trainer).items() if (value != 7).any()}


def test_filters(pretrained, blank):
    assert loaded_names(blank, init=pretrained) == set(blank)
    assert loaded_names(
        blank,
        init=pretrained / "checkpoints" / "step-2.safetensors",
        init_scopes=["backbone/conv1", "backbone/conv2"],
        init_exclude=["backbone/conv2/conv"],
        init_exclude_keywords=["moving", "beta"],
    ) == {"backbone/conv1/conv/kernel", "backbone/conv1/norm/gamma", "backbone/conv2/norm/gamma"}


def test_mismatches_are_errors(pretrained, blank):
    with pytest.raises(UserError, match="--init-exclude rotation_head"):
        loaded_names(blank | {"rotation_head/logits/bias": np.zeros(9)}, init=pretrained)
    with pytest.raises(UserError, match="none of the wanted"):
        loaded_names({"other/kernel": np.zeros(1)}, init=pretrained)
    with pytest.raises(UserError, match="matches no variable"):
        loaded_names(blank, init=pretrained, init_scopes=["backbone/conv"])


def test_a_warm_run_starts_afresh_and_then_needs_its_source_no_more(
    pretrained, data, tmp_path, messages
):
    source, out = shutil.copytree(pretrained, tmp_path / "source"), tmp_path / "run"
    train("supervised", data / "train", out, init=source, steps=1, batch_size=8)
    start, learned = state(out, 0), state(pretrained)
    assert all((start[n] == learned[n]).all() for n in start if n.startswith("backbone/"))
    assert not any(start[name].any() for name in start if name.startswith("optimizer/"))
    assert "starting at random: head/logits" in messages.text
    shutil.rmtree(source)
    assert train("supervised", data / "train", out, init=source, steps=1, batch_size=8)["step"] == 1
