"""Training on tables, with the preprocessing learned from the training rows alone."""

import numpy as np

from prspec import training
from prspec.api.modelfile import SavedModel, parameters
from prspec.data.encoded import Encoded
from prspec.data.source import InMemory, Source
from prspec.language import Spec
from prspec.training import Fitted, Options, partitioned

_FOR_ALL = ("constants", "epochs", "tol", "order", "batch_size", "holdout", "patience")
_FOR_CLASSES = ("multiclass", "class_weight", "priors", "costs", "cache_size")


def train(spec: Spec, source: Source, options: Options) -> Fitted:
    if not isinstance(source, InMemory):
        return partitioned.fit(spec, source, options)
    data = training.Data(source.batch.X, source.batch.target, source.labels)
    return training.fit(spec, data, options)


def saved(fitted: Fitted, rows: Encoded, options: Options) -> SavedModel:
    """For `modelfile.write`, with the options as the parameters of an estimator."""
    labels = np.array(rows.source.labels, object)
    names = _FOR_ALL + _FOR_CLASSES if len(labels) else _FOR_ALL
    own = {name: getattr(options, name) for name in names} | {"random_state": options.seed}
    return SavedModel(fitted, labels, rows.encoder, parameters=parameters.stored(own))
