"""These helpers lead a CPU along a GPU's path: XLA, bfloat16, resident data and longer calls.

As a program, `python -m tests.accelerator FOLDER` lowers each method's step along that path on JAX.
Compiling them would take minutes, and the `engines` check does that in float32.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from ssl_trainers import train
from ssl_trainers.engines.startup import prepare
from ssl_trainers.testing.conformance import Conformance
from ssl_trainers.trainers.registry import METHODS

POOLING = {"model": "alexnet", "width": 1 / 32}
AS_ON_A_GPU = {"precision": None, "checkpoint_every": None}  # Both then take their defaults.


def posing_as_a_gpu(engine_class):
    start = engine_class.__init__

    def posing(engine, *arguments):
        start(engine, *arguments)
        engine.xla, engine.accelerator, engine.has_bfloat16 = True, "pretended GPU", True

    return patch.object(engine_class, "__init__", posing)


class Lowered(Exception):
    pass


def lowered_on_jax(suite):
    from ssl_trainers.engines.jax import JaxEngine, _Program

    start = _Program.__init__

    def lowering(program, *arguments):
        def stop(*inputs):
            raise Lowered(call.lower(*inputs).as_text())

        start(program, *arguments)
        call, program._call = program._call, stop

    settings = suite.trial_settings() | AS_ON_A_GPU
    with (
        posing_as_a_gpu(JaxEngine),
        patch.object(_Program, "__init__", lowering),
        pytest.raises(Lowered) as raised,
    ):
        train(suite.method, suite.data, suite.folder / "lowered", **settings)
    return str(raised.value)


if __name__ == "__main__":
    prepare("jax")
    for number, (method, settings) in enumerate(
        [*((m, {}) for m in METHODS), ("rotation", POOLING)]
    ):
        text = lowered_on_jax(Conformance(method, Path(sys.argv[1], str(number)), **settings))
        # wsci's steps run no backbone, and its heads are float32.
        assert "bf16" in text or method == "wsci", f"{method} does not compute in bfloat16"
        assert "select_and_scatter" not in text, f"{method} pools by XLA's own gradient"
