import numpy as np
import pytest

from ssl_trainers import UserError, train
from ssl_trainers.core.method.parts import in_scopes
from ssl_trainers.core.optimization.schedules import cosine
from ssl_trainers.datasets.sampling.draws import batch_positions
from ssl_trainers.utils.deferred import keras
from tests.helpers import assert_same_bits, metrics, state, stripes
from tests.toys import Game, Line, Noisy, TakingTurns

KERNEL, BIAS = "line/dense/kernel", "line/dense/bias"
IMAGES = stripes(20, seed=3)[0]


@pytest.fixture
def run(tmp_path):
    np.savez(tmp_path / "data.npz", images=IMAGES)

    def run(method, name="run", **settings):
        train(method, tmp_path / "data.npz", tmp_path / name, **{"steps": 3} | settings)
        return tmp_path / name

    return run


def slow_training(start, optimizer, kind, decay, steps=3, rate=0.05, bias_gradient=2):
    weights = {name: start[name].astype(np.float64) for name in (KERNEL, BIAS)}
    first, second = (dict.fromkeys(weights, 0) for _ in range(2))
    average = dict(weights)
    for t in range(steps):
        x = (IMAGES[batch_positions(len(IMAGES), 8, 0, t)] / 127.5 - 1).mean(axis=(1, 2))
        error = 2 * (x @ weights[KERNEL] + weights[BIAS] - 1) / (8 * 2)
        gradients = {KERNEL: x.T @ error, BIAS: bias_gradient * error.sum(axis=0)}
        m = cosine(t, steps)
        if kind == "decoupled":
            weights[KERNEL] = weights[KERNEL] * (1 - decay * m)
        else:
            gradients[KERNEL] += decay * weights[KERNEL]
        for name, g in gradients.items():
            if optimizer == "adam":
                first[name] = 0.9 * first[name] + 0.1 * g
                second[name] = 0.999 * second[name] + 0.001 * g**2
                spread = np.sqrt(second[name] / (1 - 0.999 ** (t + 1)))
                direction = first[name] / (1 - 0.9 ** (t + 1)) / (spread + 1e-2)
            else:
                first[name] = 0.9 * first[name] + g
                choices = {"sgd": g, "momentum": first[name], "nesterov": g + 0.9 * first[name]}
                direction = choices[optimizer]
            weights[name] = weights[name] - rate * m * direction
            d = (2 + t) / (11 + t)
            average[name] = d * average[name] + (1 - d) * weights[name]
    return weights | {f"average/{name}": value for name, value in average.items()}


@pytest.mark.parametrize(
    ("optimizer", "kind", "execution"),
    [
        ("adam", "decoupled", {}),
        ("sgd", "loss", {"towers": 2}),
        ("momentum", "gradient", {"towers": 4}),
        ("nesterov", "loss", {"accumulate": 4}),
        ("adam", "loss", {"accumulate": 2, "towers": 2}),
        ("adam", "gradient", {"steps_per_call": 4, "data_on_device": True, "towers": 2}),
    ],
)
def test_updates_match_a_slow_version(run, optimizer, kind, execution):
    folder = run(
        Line,
        optimizer=optimizer,
        decay_kind=kind,
        weight_decay=0.1,
        learning_rate=0.05,
        epsilon=1e-2,
        schedule="cosine",
        bias_gradient=2,
        average_weights=True,
        **execution,
    )
    found = state(folder)
    for name, expected in slow_training(state(folder, 0), optimizer, kind, 0.1).items():
        np.testing.assert_allclose(found[name], expected, atol=2e-6, err_msg=name)


@pytest.mark.parametrize("rate", [1e-5, 0.3])
def test_decoupled_decay_ignores_the_rate(run, rate):
    folder = run(Line, steps=1, pull=0, weight_decay=0.25, learning_rate=rate)
    np.testing.assert_allclose(state(folder)[KERNEL], 0.75 * state(folder, 0)[KERNEL], rtol=1e-6)
    assert (state(folder)[BIAS] == state(folder, 0)[BIAS]).all()


def test_the_decay_filter_chooses_what_decays(run):
    settings = {"steps": 2, "weight_decay": 0.25, "optimizer": "sgd", "learning_rate": 0.1}
    plain = run(Line, "plain", **settings | {"weight_decay": 0, "checkpoint_every": 1})
    folder = run(Line, decay_filter=["*/bias"], **settings)
    # A bias starts at zero, so that decay first acts in the second step.
    expected = state(plain)[BIAS] - 0.25 * state(plain, 1)[BIAS]
    np.testing.assert_allclose(state(folder)[BIAS], expected, rtol=1e-5)
    np.testing.assert_allclose(state(folder)[KERNEL], state(plain)[KERNEL], rtol=1e-6)


def test_a_decay_filter_that_matches_nothing_is_refused(run):
    with pytest.raises(UserError, match=r"--decay-filter 'kernel' matches no .*'\*/kernel'"):
        run(Line, decay_filter=["kernel"])


def test_l2_is_part_of_the_logged_total(run):
    folder = run(Line, steps=1, weight_decay=0.5, decay_kind="loss", towers=2)
    (line,) = metrics(folder)
    penalty = 0.25 * np.square(state(folder, 0)[KERNEL]).sum()
    assert line["losses/line_wd"] == pytest.approx(penalty)
    assert line["loss"] == pytest.approx(line["losses/fit"] + penalty)


def test_parts_of_one_phase_start_from_the_same_weights(run):
    found = state(run(Game, steps=1))
    assert found["first/dense/bias"] == pytest.approx([0.1, 0.1])
    assert found["second/dense/bias"] == pytest.approx([0.1, 0.1])


def test_a_phase_sees_the_updates_of_those_before(run):
    found = state(run(TakingTurns, steps=1))
    assert found["first/dense/bias"] == pytest.approx([0.2, 0.2])
    assert found["second/dense/bias"] == pytest.approx([0.1 * (1 - 0.4)] * 2)


def test_random_draws_do_not_depend_on_how_a_batch_is_divided(run):
    whole, divided = state(run(Noisy)), state(run(Noisy, "divided", towers=2, accumulate=2))
    np.testing.assert_allclose(divided[KERNEL], whole[KERNEL], atol=1e-6)
    assert not np.allclose(state(run(Noisy, "other", seed=1))[BIAS], whole[BIAS], atol=1e-5)


def test_several_steps_per_call_log_every_step_and_resume_exactly(run):
    fast = {"steps": 11, "steps_per_call": 4, "data_on_device": True, "log_every": 1}
    folder = run(Noisy, **fast)
    single = run(Noisy, "single", steps=11, log_every=1)
    losses = [[line["loss"] for line in metrics(one)] for one in (folder, single)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert_same_bits(state(folder), state(run(Noisy, "cut", checkpoint_every=3, **fast)))


def test_scopes_match_whole_components():
    assert in_scopes("generator/conv/kernel", ["generator"])
    assert in_scopes("generator/conv/kernel", ["generator/conv/"])
    assert not in_scopes("noise_generator/conv/kernel", ["generator"])
    assert not in_scopes("discriminator_10/kernel", ["discriminator_1"])


def test_a_scope_may_name_one_variable(run):
    folder = run(Line, train_scopes=[BIAS])
    assert (state(folder)[KERNEL] == state(folder, 0)[KERNEL]).all()
    assert (state(folder)[BIAS] != state(folder, 0)[BIAS]).all()


def test_a_scope_that_matches_nothing_is_refused_and_leaves_no_run(run, tmp_path):
    with pytest.raises(UserError, match=r"'lin' matches no variable.*line/dense"):
        run(Line, train_scopes=["lin"])
    assert not (tmp_path / "run").exists()


def test_randomness_hidden_in_a_layer_is_refused(run):
    class Dropping(Line):
        def build_model(self):
            layers = [keras.Input((3,)), keras.layers.Dropout(0.5), keras.layers.Dense(2)]
            return [self.main_part("line", keras.Sequential(layers, name="line"))]

    with pytest.raises(UserError, match=r"batch\.random"):
        run(Dropping)


def test_unnamed_layers_get_the_same_names_and_values_in_every_build(run):
    class Unnamed(Line):
        def build_model(self):
            layers = [
                keras.layers.Dense(4),
                keras.layers.BatchNormalization(),
                keras.layers.Dense(2),
            ]
            self.line = keras.Sequential([keras.Input((3,)), *layers])
            return [self.main_part("line", self.line)]

    first = state(run(Unnamed))
    assert "sequential/dense_1/kernel" in first
    assert_same_bits(first, state(run(Unnamed, "again")))
