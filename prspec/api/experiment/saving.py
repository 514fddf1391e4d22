"""A model that was trained on a table, with the preprocessing that it learned there."""

import numpy as np

from prspec.api.modelfile import SavedModel, parameters
from prspec.data.encoded import Encoded
from prspec.training import Fitted, Options

_FOR_ALL = ("constants", "epochs", "tol", "order", "batch_size", "holdout", "patience", "precision")
_FOR_CLASSES = ("multiclass", "class_weight", "priors", "costs")


def saved(fitted: Fitted, rows: Encoded, options: Options) -> SavedModel:
    """For `modelfile.write`, with the options as the parameters of an estimator."""
    labels = np.array(rows.source.labels, object)
    names = _FOR_ALL + _FOR_CLASSES if len(labels) else _FOR_ALL
    own = {name: getattr(options, name) for name in names} | {"random_state": options.seed}
    return SavedModel(fitted, labels, rows.encoder, parameters=parameters.stored(own))
