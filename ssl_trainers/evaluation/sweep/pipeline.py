"""`sweep` checks its trials, takes its share of them, and ranks them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ssl_trainers.evaluation.compare.terms import make_folder, require_same_terms
from ssl_trainers.evaluation.sweep.planning import SweepPlan
from ssl_trainers.evaluation.sweep.results import ranked, tested
from ssl_trainers.evaluation.sweep.worker import Worker
from ssl_trainers.evaluation.transfer.reuse import warn_of_reuse
from ssl_trainers.utils.console import log
from ssl_trainers.utils.keys import content_key


@contextmanager
def swept(plan: SweepPlan) -> Iterator[dict[str, Any]]:
    """Yield the content of results.json, while no other process ranks in the folder."""
    trials, (_, _, sets, _, warnings), terms = plan
    worker, record = Worker(trials), trials.folder / ".sweep.json"
    trials.check()
    make_folder(record)
    with worker.folder_lock():
        require_same_terms(record, terms, "sweep")
    listed, failed = worker.run()
    with worker.folder_lock():
        results = ranked(trials, listed, failed)
        if sets and sets.test:
            log.info("Every choice is made. Now the best trial and its random start are tested.")
            scoring = trials.comparison.replace(trials=None)
            choices = content_key(winner=results["winner"], settings=scoring)
            warnings = warnings + warn_of_reuse(trials.folder, sets.test, choices)
            results["test"] = tested(trials, results["ranking"][0], sets.whole(sets.test))
        yield results | {"warnings": warnings}
