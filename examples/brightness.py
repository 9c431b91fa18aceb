"""A task of your own: regression on the `brightness` column of a manifest, from 0 to 1.

cd examples
ssl-trainers train supervised --task brightness.Brightness --data train.csv --out runs/brightness \\
    --colour-jitter false
ssl-trainers predict runs/brightness --data PHOTOS --out brightness.csv
"""

import numpy as np
from keras import ops
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from ssl_trainers import Task


class Brightness(Task):
    metric = "r2"

    def names(self, data):
        return ["brightness"]

    def read_targets(self, images):
        return self.column(images, "brightness")[:, None]

    def loss(self, outputs, targets, data):
        return ops.mean(ops.square(outputs - targets))

    def metrics(self, targets, predictions):
        return {"r2": r2_score(targets, predictions), "mae": np.abs(predictions - targets).mean()}

    def fit_linear(self, features, targets):
        model = RidgeCV(np.logspace(-4, 4, 9)).fit(features, targets)
        return lambda queries: model.predict(queries).reshape(len(queries), -1)
