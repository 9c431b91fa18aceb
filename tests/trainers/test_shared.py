import pytest

from ssl_trainers.trainers.shared import EpochDecayConfig


@pytest.mark.parametrize(
    ("schedule", "epochs", "rates"),
    [
        ("staircase", (2.0,), [1, 0.5, 0.25, 0.5**5]),
        ("piecewise", (2.0, 5.0), [1, 0.5, 0.5, 0.25]),
        ("staircase", (), [1, 1, 1, 1]),
        ("piecewise", (), [1, 1, 1, 1]),
    ],
)
def test_epochs_of_decay_become_steps(schedule, epochs, rates):
    config = EpochDecayConfig(
        schedule=schedule, lr_decay_epochs=epochs, lr_decay_factor=0.5, batch_size=10
    )
    multiplier = config.make_schedule(examples=100)
    assert [multiplier(step, 200) for step in (19, 20, 49, 100)] == rates
