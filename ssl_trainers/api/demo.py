"""The function `demo` pretrains and transfers on the bundled sample."""

from pathlib import Path
from typing import Any

from ssl_trainers.api.train import train
from ssl_trainers.api.transfer import transfer
from ssl_trainers.utils.files import PathLike

DEFAULT_OUT = "runs/demo"
LABELS_PER_CLASS = 20
_SAMPLE = Path(__file__).parents[1] / "demo_data"


def demo(out: PathLike = DEFAULT_OUT) -> dict[str, Any]:
    """Pretrain on the bundled Fashion-MNIST sample, and transfer with a few of its labels.

    Writes `out`/pretrain and `out`/transfer, and returns the results of the transfer.
    """
    run, training, test = Path(out, "pretrain"), _SAMPLE / "train.npz", _SAMPLE / "test.npz"
    train("rotation", training, run, steps=800)
    return transfer(run, training, test, Path(out, "transfer"), labels_per_class=LABELS_PER_CLASS)
