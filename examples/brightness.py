"""A task of your own: regression on the `brightness` column of a manifest, from 0 to 1.

cd examples
ssl-trainers train supervised --task brightness.Brightness --data train.csv --out runs/brightness
ssl-trainers predict runs/brightness --data PHOTOS --out brightness.csv
"""

import numpy as np
from keras import ops
from sklearn.linear_model import RidgeCV

from ssl_trainers.tasks.base import Task


class Brightness(Task):
    metric = "r2"

    def names(self, data):
        return ["brightness"]

    def read_targets(self, images):
        return self.column(images, "brightness")[:, None]

    def loss(self, outputs, targets, data):
        return ops.mean(ops.square(outputs - targets))

    def metrics(self, targets, predictions):
        errors = predictions - targets
        return {"r2": 1 - np.mean(errors**2) / np.var(targets), "mae": np.mean(np.abs(errors))}

    def fit_linear(self, features, targets):
        model = RidgeCV(np.logspace(-4, 4, 9)).fit(features, targets)
        return lambda queries: model.predict(queries).reshape(len(queries), -1)
