"""Real processes, really killed."""

import signal

from ssl_trainers import resume, train
from ssl_trainers.cli.main import main
from ssl_trainers.core.state.run_folder import RunFolder
from tests.helpers import assert_same_bits, dying, finish, metrics, start, state


def test_lci_survives_being_killed_at_any_moment(data, tmp_path):
    """The steps before the last death are another process's, and must have the same bits."""
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    command = [
        *("train", "lci", "--data", str(data / "train"), "--steps", "12", "--log-every", "1"),
        *("--width", "0.125", "--inpainter-width", "0.05", "--batch-size", "4"),
        *("--checkpoint-every", "4", "--out"),
    ]
    assert main([*command, str(whole)]) == 0
    for file in ("config.yaml", "step-0.safetensors", "step-8.safetensors"):
        finish(start(*command, broken, prelude=dying("die_while_writing", file)), -signal.SIGKILL)
    assert (RunFolder(broken).checkpoint().step, metrics(broken)[-1]["step"]) == (4, 8)
    assert any((broken / "checkpoints").glob(".*"))
    assert main([*command, str(broken)]) == 0

    assert_same_bits(state(broken), state(whole))
    logs = [[(line["step"], line["loss"]) for line in metrics(run)] for run in (whole, broken)]
    assert logs[0] == logs[1]
    assert not any((broken / "checkpoints").glob(".*"))


def test_a_disk_that_fills_gives_one_message_and_loses_nothing(data, tmp_path):
    def command(out, **options):
        flags = ["--steps", 400, "--log-every", 1, "--checkpoint-every", 10]
        return start(
            "train", "tests.toys.Noisy", "--data", data / "val", "--out", out, *flags, **options
        )

    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))"
    output = finish(command(tmp_path / "full", prelude=limit), 2)
    assert "make room" in output
    assert "Traceback" not in output
    resume(tmp_path / "full")
    train(config=tmp_path / "full/config.yaml", out=tmp_path / "whole")
    assert_same_bits(state(tmp_path / "full"), state(tmp_path / "whole"))
    assert [line["step"] for line in metrics(tmp_path / "full")] == list(range(1, 401))
