import dataclasses

import numpy as np
import pytest

from ssl_trainers import Config, UserError
from ssl_trainers.core.state.layering import layered
from ssl_trainers.trainers.registry import METHODS


def test_text_and_typed_values_give_the_same_config():
    typed = Config.parse({"learning_rate": 0.001, "image_size": np.int64(32), "init": None})
    assert Config.parse({"learning_rate": "1e-3", "image_size": ["32", "32"]}) == typed
    with pytest.raises(dataclasses.FrozenInstanceError):
        typed.seed = 1


@pytest.mark.parametrize("method", METHODS)
def test_every_config_is_described_and_survives_storage(method):
    config_class = METHODS[method].config_class
    assert all(field.notes["description"] for field in config_class.fields().values())
    config = config_class(init="run")
    assert config_class.parse(config.as_dict()) == config


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"batch_sise": 3}, "Did you mean --batch-size"),
        ({"batch_size": 0}, "--batch-size takes a whole number that is at least 1, not 0"),
        ({"batch_size": None}, "--batch-size takes"),
        ({"steps": 2.5}, "--steps takes a whole number"),
        ({"learning_rate": float("nan")}, "--learning-rate takes a number"),
        ({"minutes": float("inf")}, "--minutes takes a number"),
        ({"model": "vgg"}, "one of convnet4"),
        ({"average_weights": "perhaps"}, "true or false"),
        ({"steps": 1, "minutes": 1}, "--steps and --minutes"),
        ({"image_size": [8, 8, 8]}, "a height and a width"),
        ({"init_scopes": "backbone"}, "Give --init too"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(UserError, match=message):
        Config.parse(values)


def test_epochs_round_up():
    assert Config(epochs=3, batch_size=4).total_steps(10) == 8
    assert Config(epochs=1.1, batch_size=1).total_steps(100) == 110


def test_yaml_as_windows_saves_it(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_bytes("\ufeffbatch-size: 4\r\n\r\nlearning_rate: 1e-3\r\n".encode())
    assert Config.parse(layered(path, {}).values) == Config(batch_size=4, learning_rate=1e-3)
    path.write_text("- 4")
    with pytest.raises(UserError, match="lines such as"):
        layered(path, {})
