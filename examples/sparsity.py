"""An evaluator of your own, for any run that has a backbone.

cd examples
ssl-trainers evaluate RUN --data PHOTOS --out scores --evaluators sparsity.Sparsity
"""

from ssl_trainers import Evaluator


class Sparsity(Evaluator):
    """Measures the share of the features that are nearly zero."""

    def evaluate(self, run, images):
        sizes = abs(run.features(images))
        return {"sparsity": (sizes < 0.1 * sizes.mean()).mean()}
