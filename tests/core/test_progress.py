import io
import time

from rich.console import Console

from ssl_trainers import train
from ssl_trainers.core.logs import progress
from ssl_trainers.core.training import feed
from tests.toys import Line


def test_the_bar_fits_a_narrow_terminal_with_three_losses(monkeypatch):
    screen = Console(file=io.StringIO(), force_terminal=True, width=80, color_system=None)
    monkeypatch.setattr(progress, "console", screen)
    monkeypatch.setattr(progress, "has_live_display", lambda: True)
    losses = {"classifier": 1.723, "inpainter": 52.98, "discriminator": 0.01776}
    with progress.ProgressDisplay(0, 2000, visible=True) as display:
        for step in (1, 800):
            display.report(step, losses, examples_per_second=1234, step_seconds=0.5)
            display.advance_to(step)
    for text in ("800/2000", "━", "1,234 examples/s", "0:10:00 left", "discriminator 0.01776"):
        assert text in screen.file.getvalue()


def test_data_that_stalls_is_named(data, tmp_path, monkeypatch, messages):
    inputs = feed.Feed.inputs

    def stalled(*arguments):
        while "has waited" not in messages.text:
            time.sleep(0.01)
        return inputs(*arguments)

    monkeypatch.setattr(feed, "_STALL_SECONDS", 0.01)
    monkeypatch.setattr(feed.Feed, "inputs", stalled)
    assert train(Line, data / "train", tmp_path, steps=1)["step"] == 1
    assert f"Check that {data / 'train'} can still be read" in messages.text
