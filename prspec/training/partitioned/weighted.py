"""Specs with weights, trained on blocks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from prspec.errors import DataError
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples
from prspec.kernels.shapes import Shapes
from prspec.kernels.threads import thread_count
from prspec.language import WeightedSpec
from prspec.solvers.epochs import RuleRun
from prspec.training import weighted
from prspec.training.build import kernels_of
from prspec.training.partitioned.problem import (
    PartitionedProblem,
    check_block,
)
from prspec.training.partitioned.rules import AveragedRuleRun, PartitionedRuleRun
from prspec.training.partitioned.samples import Census, Scattered, Selection
from prspec.training.partitioned.survey import Survey
from prspec.training.records import Data, Fitted, Options
from prspec.training.strategies import Subproblem


def fit(spec: WeightedSpec, survey: Survey, options: Options) -> Fitted:
    parts = survey.parts
    if not spec.plainly_linear:
        parts.fold(check_block)
    if (rule := spec.rule) and rule.protocol != "batch":
        if options.average or (options.order or rule.order) != "cyclic":
            parts = parts.mixed()
    elif options.average:
        raise DataError(
            f"averaging is for rules that take a step on each sample or mini-batch. `{spec.name}` "
            "works on all blocks at once as it is."
        )
    outline = Data(survey.typical, None, parts.labels)
    run = partial(_Run, survey=replace(survey, parts=parts))
    return weighted.fit_with(run, spec, outline, options, None)


@dataclass
class _Run(weighted.Trainer):
    survey: Survey

    def samples(self, data: Data, subproblem: Subproblem | None, rivals: int) -> Samples:
        selection = Selection(self.survey.class_factors, subproblem, rivals, seed=self.options.seed)
        census, counts = None, self.survey.mass
        if not self.survey.weighted:  # the classes' sizes then save a pass
            if subproblem and subproblem.negative is not None:
                counts = counts[[subproblem.positive, subproblem.negative]]
            count = rivals * int(counts.sum())
            census = Census(count, float(count), 1.0, 1.0)
        return Scattered.among(self.survey.parts, selection, data.X, census)

    def _split(self, samples: Any, share: float) -> tuple[Samples, Samples]:
        kept, held = (
            Scattered.among(samples.parts, replace(samples.selection, lots=lots), samples.X)
            for lots in ((share, 1.0), (0.0, share))
        )
        if not (len(kept) and len(held)):
            raise DataError(f"a holdout of {share:g} of {len(samples)} rows leaves one side empty")
        return kept, held

    def _problem(self, samples: Samples) -> Problem:
        shapes = Shapes.of(self.spec, self.constants, samples.X.shape[1], self.classes)
        threads = thread_count(self.options.n_jobs)
        return PartitionedProblem.of(
            kernels_of(self.spec), shapes, self.constants, samples, threads
        )

    @property
    def _rule_run(self) -> type[RuleRun]:
        return AveragedRuleRun if self.options.average else PartitionedRuleRun
