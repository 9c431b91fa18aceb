"""The same numbers from the `lightly` package, which runs in a process of its own.

Install it, or set LIGHTLY_PYTHON to the interpreter of an environment that has it.
"""

import numpy as np
import pytest

from ssl_trainers import models
from ssl_trainers.losses import joint_embedding as losses
from ssl_trainers.losses.reconstruction import patch_statistics
from ssl_trainers.preprocess.patches import patchify
from ssl_trainers.utils.deferred import ops
from tests.helpers import numpy, output_of, python_with, tensor

PYTHON, pytestmark = python_with("lightly", "LIGHTLY_PYTHON")

RANDOM = np.random.default_rng(0)
Z, Q = RANDOM.normal(0, 0.7, (2, 12, 2, 16)).astype(np.float32)
STUDENT, TEACHER = (RANDOM.uniform(-1, 1, (12, views, 16)).astype(np.float32) for views in (5, 2))
IMAGES = RANDOM.uniform(-1, 1, (2, 8, 8, 3)).astype(np.float32)

THEIRS = '''
import json, sys, torch
from lightly import loss
from lightly.models import utils
from torch.nn import functional

z, q, student, teacher, images = map(torch.tensor, json.load(sys.stdin))
z, q, student, teacher = (list(views.unbind(1)) for views in (z, q, student, teacher))
cosine = loss.NegativeCosineSimilarity()
dino = loss.DINOLoss(16, 0.04, 0.04, 0, student_temp=0.1, center_momentum=0.9)
patches = utils.patchify(images.permute(0, 3, 1, 2), 4)


def contrast(queries, keys):
    """lightly's MoCo takes its negatives from a memory bank, which gets the other images' keys."""
    for n in range(12):
        criterion = loss.NTXentLoss(0.2, memory_bank_size=(11, 16))
        criterion.memory_bank.bank = functional.normalize(keys[torch.arange(12) != n])
        yield criterion(queries[n : n + 1], keys[n : n + 1]).item()


print(json.dumps({
    "barlow": loss.BarlowTwinsLoss(0.02)(*z).item(),
    "moco": [*contrast(q[0], z[1]), *contrast(q[1], z[0])],
    "swav": loss.SwaVLoss(0.1, 3, 0.05)(student[:2], student[2:]).item(),
    "swav with a queue": loss.SwaVLoss(0.1, 3, 0.05)(student[:2], student[2:], teacher).item(),
    "ijepa": functional.smooth_l1_loss(
        torch.stack(q), functional.layer_norm(torch.stack(z), (16,))
    ).item(),
    "simclr": loss.NTXentLoss(0.2)(*z).item(),
    "byol": (cosine(q[0], z[1]) + cosine(q[1], z[0])).item() / 2,
    "vicreg": loss.VICRegLoss(25, 25, 1)(*z).item(),
    "dino": [dino(teacher, student, epoch=1).item() for _ in range(3)],
    "mae": utils.normalize_mean_var(patches).tolist(),
}))
'''


@pytest.fixture(scope="module")
def theirs():
    return output_of(PYTHON, THEIRS, [array.tolist() for array in (Z, Q, STUDENT, TEACHER, IMAGES)])


def test_simclr(theirs):
    assert numpy(losses.nt_xent_loss(tensor(Z), 0.2)) == pytest.approx(theirs["simclr"], rel=1e-5)


def test_byol(theirs):
    ours = numpy(losses.byol_loss(tensor(Q), tensor(Z)))
    assert ours == pytest.approx(2 + 2 * theirs["byol"], rel=1e-5)


def test_simsiam(theirs):
    ours = numpy(losses.simsiam_loss(tensor(Q), tensor(Z)))
    assert ours == pytest.approx(theirs["byol"], abs=1e-6)  # the same negative cosine


def test_moco(theirs):
    ours = numpy(losses.info_nce_loss(tensor(Q), tensor(Z), 0.2))
    assert ours == pytest.approx(np.mean(theirs["moco"]), rel=1e-5)


def test_barlow_twins(theirs):
    invariance, redundancy = losses.barlow_terms(tensor(Z))
    assert numpy(invariance + 0.02 * redundancy) == pytest.approx(theirs["barlow"], rel=1e-5)


@pytest.mark.parametrize(("name", "queued"), [("swav", 0), ("swav with a queue", 12)])
def test_swav_with_local_views(theirs, name, queued):
    codes = losses.sinkhorn(tensor(np.concatenate([STUDENT[:, :2], TEACHER[:queued]])), 0.05, 3)
    ours = numpy(losses.swav_loss(tensor(STUDENT), codes[:12], 0.1))
    assert ours == pytest.approx(theirs[name], rel=1e-5)


def test_ijepa_beside_pytorch_as_lightly_has_no_loss_for_it(theirs):
    ours = losses.ijepa_loss(tensor(Q[:, None]), tensor(Z[:, None]), ops.ones((12, 1, 2)))
    assert numpy(ours).mean() == pytest.approx(theirs["ijepa"], rel=1e-5)


def test_vicreg(theirs):
    s, v, c = losses.vicreg_terms(tensor(Z))
    assert numpy(25 * s + 25 * v + c) == pytest.approx(theirs["vicreg"], rel=1e-5)


def test_dino_as_its_centre_moves(theirs):
    head = models.Prototypes(4, 16)
    for expected in theirs["dino"]:
        p = ops.softmax(head.centred(tensor(TEACHER), 0.9) / 0.04)
        ours = numpy(losses.dino_loss(tensor(STUDENT / 0.1), p))
        assert ours == pytest.approx(expected, rel=1e-5)


def test_the_targets_of_mae(theirs):
    patches = patchify(tensor(IMAGES), 4)
    mean, deviation = patch_statistics(patches)
    ours = numpy((patches - mean) / deviation).reshape(2, 4, -1)
    np.testing.assert_allclose(ours, theirs["mae"], atol=1e-5)
