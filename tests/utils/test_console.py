import subprocess
import sys
import time

import pytest

from ssl_trainers.core.logs.progress import ProgressDisplay
from ssl_trainers.utils import console
from ssl_trainers.utils.console import activity, quietly, silently, with_progress
from tests.helpers import PATIENCE, ROOT

SILENCE = 0.02


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(console, "_LONGEST_SILENCE", SILENCE)
    monkeypatch.setattr(console, "_activities", [])


def wait_for(text, capsys):
    deadline = time.monotonic() + PATIENCE
    while text not in capsys.readouterr().err:
        assert time.monotonic() < deadline, f"'{text}' was never printed."
        time.sleep(SILENCE)


def test_the_innermost_work_breaks_a_silence_until_it_ends(capsys):
    with activity("Fitting"):
        with quietly():
            for number in with_progress(range(4), "Encoding", 4):
                if number == 1:
                    wait_for("Encoding: 25%", capsys)
        wait_for("Fitting  (0:0", capsys)
    capsys.readouterr()
    time.sleep(5 * SILENCE)
    assert capsys.readouterr().err == ""


def test_a_loop_reports_by_itself_in_a_pipe(capsys):
    for _ in with_progress(range(2), "Reading", 2):
        time.sleep(2 * SILENCE)
    assert "Reading: 50%" in capsys.readouterr().err


def test_training_reports_while_it_compiles_and_between_logged_steps(capsys):
    with ProgressDisplay(0, 100, visible=True) as display:
        wait_for("Compiling", capsys)
        display.report(1, {"loss": 0.5}, examples_per_second=1, step_seconds=1)
        display.advance_to(3)
        wait_for("step 3/100  loss 0.5", capsys)


def test_quiet_callers_and_workers_other_than_the_chief_print_nothing(capsys, monkeypatch):
    with quietly(), activity("Fitting"):
        for _ in with_progress(range(2), "Reading", 2):
            time.sleep(2 * SILENCE)
    assert capsys.readouterr().err == ""
    # The silence cannot be long enough to break until the worker is muted.
    monkeypatch.setattr(console, "_LONGEST_SILENCE", PATIENCE)
    with activity("Training"), silently():
        monkeypatch.setattr(console, "_LONGEST_SILENCE", 0)
        console._break_silence()
        assert capsys.readouterr().err == ""


def test_our_lines_pass_while_a_librarys_are_discarded():
    program = (
        "import os\nfrom ssl_trainers.utils.console import console_alone, log\n"
        "with console_alone():\n os.write(2, b'noise')\n log.info('during')\nlog.info('after')"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, check=True
    )
    assert done.stderr.split() == [b"during", b"after"]
