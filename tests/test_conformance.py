from functools import cache
from itertools import count

import pytest

from ssl_trainers import Outcome
from ssl_trainers.conformance import CHECKS, Conformance
from ssl_trainers.deferred import ops
from ssl_trainers.trainers.registry import METHODS
from tests.toys import Line, colours

pytestmark = pytest.mark.usefixtures("_unoptimised_graphs")


@pytest.fixture(scope="module")
def suite_for(tmp_path_factory):
    return cache(lambda method: Conformance(method, tmp_path_factory.mktemp(method)))


def case(method, check):
    """SimCLR's loss spans towers, so it stands for all methods in a quick run."""
    is_slow = check not in ("trains", "montages") and method != "simclr"
    return pytest.param(method, check, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize(("method", "check"), [case(m, check) for m in METHODS for check in CHECKS])
def test_registered_method(suite_for, method, check):
    if (verdict := suite_for(method).check(check)) != "passed":
        pytest.skip(verdict)


class Summing(Line):
    def compute_losses(self, batch):
        return Outcome({"line": ops.sum(ops.square(self.line(colours(batch)) - 1))})


class Forgetful(Line):
    builds = count(1)

    def compute_losses(self, batch):
        return Outcome(
            {"line": ops.mean(ops.square(self.line(colours(batch)) - next(self.builds)))}
        )


class Idle(Line):
    def compute_losses(self, batch):
        return Outcome({"line": ops.mean(batch.images)})


@pytest.mark.parametrize(
    ("method", "check", "complaint"),
    [
        (Summing, "towers", "updates differ"),
        (Forgetful, "resumes", "other bits"),
        (Idle, "trains", "did not change"),
        (Idle, "montages", "no Montage"),
    ],
)
def test_a_faulty_method_is_caught(tmp_path, method, check, complaint):
    with pytest.raises(AssertionError, match=complaint):
        Conformance(method, tmp_path).check(check)
