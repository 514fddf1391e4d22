"""Training and scoring on tables, with the preprocessing learned from the training rows alone."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from prspec import training
from prspec.api.experiment.metrics import METRICS, metric_name
from prspec.api.modelfile import SavedModel, parameters
from prspec.data import Dataset, Encoder
from prspec.language import Spec
from prspec.training import Fitted, Options

if TYPE_CHECKING:
    from prspec.data.streaming.dataset import StreamedDataset

AnyDataset: TypeAlias = "Dataset | StreamedDataset"


@dataclass(frozen=True)
class TableModel:
    """A fitted model with all that leads from a table's columns to its labels."""

    encoder: Encoder
    fitted: Fitted
    #: As typed in the file; empty for regression.
    classes: tuple[str, ...]

    def saved(self, options: Options) -> SavedModel:
        """For `modelfile.write`, with the options as the parameters of an estimator."""
        names = ["constants", "epochs", "tol", "order", "batch_size", "holdout", "patience"]
        names += ["multiclass", "class_weight", "priors", "costs", "cache_size"] * bool(
            self.classes
        )
        own = {name: getattr(options, name) for name in names} | {"random_state": options.seed}
        labels = np.array(self.classes, object)
        return SavedModel(self.fitted, labels, self.encoder, parameters=parameters.stored(own))

    def score(
        self, dataset: AnyDataset, notes: list[str] | None = None, metric: str | None = None
    ) -> float:
        """By default the accuracy, or for regression the root mean squared error."""
        if not isinstance(dataset, Dataset):
            return dataset.score(self.fitted)
        data = training_data(self.encoder, dataset, notes)
        return METRICS[metric_name(self.fitted.spec, metric)].of(self.fitted, data.X, data.target)


def training_data(
    encoder: Encoder, dataset: Dataset, notes: list[str] | None = None
) -> training.Data:
    target = dataset.y if dataset.regression else dataset.codes
    return training.Data(encoder.transform(dataset.features, notes), target, tuple(dataset.classes))


def encoder_for(dataset: AnyDataset, standardize: bool) -> Encoder:
    if isinstance(dataset, Dataset):
        return Encoder.fit(dataset.features, standardize=standardize)
    return dataset.encoder


def train(spec: Spec, dataset: AnyDataset, options: Options, *, standardize: bool) -> TableModel:
    encoder = encoder_for(dataset, standardize)
    if not isinstance(dataset, Dataset):
        return TableModel(encoder, dataset.fit(spec, options), tuple(dataset.classes))
    data = training_data(encoder, dataset)
    return TableModel(encoder, training.fit(spec, data, options), data.labels)
