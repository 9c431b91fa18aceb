"""Real processes, really killed."""

import signal

from ssl_trainers import resume, train
from ssl_trainers.core.state.run_folder import RunFolder
from tests.helpers import assert_same_bits, finish, metrics, saved_beyond, start, state, wait_until

STEPS = 60


def test_lci_survives_being_killed_at_any_moment(data, tmp_path):
    def command(out):
        return start(
            *("train", "lci", "--data", data / "train", "--out", out, "--steps", STEPS),
            *("--width", 0.125, "--inpainter-width", 0.05, "--batch-size", 4),
            *("--checkpoint-every", 4, "--log-every", 1),
        )

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    finish(command(whole))

    def is_saving():
        return saved_beyond(broken, 8)() and any((broken / "checkpoints").glob(".*"))

    def is_between_saves():
        lines = (broken / "metrics.jsonl").read_text().count("\n")
        return lines > 20 and lines % 4 == 2

    moments = [
        (broken / "train.log").exists,
        (broken / "config.yaml").exists,
        is_saving,
        is_between_saves,
    ]
    for moment in moments:
        process = command(broken)
        wait_until(moment, process)
        process.kill()
        finish(process, -signal.SIGKILL)
    assert RunFolder(broken).checkpoint().step < STEPS
    finish(command(broken))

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
