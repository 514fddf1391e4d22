"""Count the faults in generated code that validation finds: `python tools/planted_faults.py`.

A mutant that passes validation is replayed on the kernel calls of real training runs. If it gives
the original's results there it is counted as equivalent; otherwise it has survived, and that is a
hole in the probes. The generated code is interpreted, not compiled.
"""

import argparse
import sys
import warnings
from collections import Counter
from random import Random

from fuzzing.layer_specs import convolutional
from fuzzing.mutants import try_all

from prspec.language import load_spec

SPECS = [
    *("perceptron", "perceptron-margin", "focal", "backprop", "factorization-machine"),
    *("svm-gaussian", "gaussian-ml", "naive-poisson", "parzen", "knn"),
    *("kernel-perceptron", "kernel-logistic", "svr"),
    *("distillation", "ldam", "multilabel-logistic", "ordinal", "soft-f1", "auc", "cox"),
    *("gaussian-mixture", "naive-multinomial", "naive-gaussian"),
    *("group-lasso", "convolution"),
]
#: `lenet` is too large to interpret, so a random net with two layers and noise stands for it.
_UNSHIPPED = {"convolution": convolutional(Random(29))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", default=SPECS)
    parser.add_argument("--every", type=int, default=1, help="try only every so many mutants")
    parser.add_argument("--equivalent", action="store_true", help="list those too")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    total = Counter[str]()
    for name in arguments.specs:
        tally, passed = try_all(load_spec(_UNSHIPPED.get(name, name)), arguments.every)
        print(f"{name}: {dict(tally)}", flush=True)
        for mutant in passed:
            if mutant.kind == "SURVIVED" or arguments.equivalent:
                print(f"  {mutant.kind} in {mutant.function}: {mutant.change}")
        total += tally
    print(f"all: {dict(total)}")
    sys.exit("SURVIVED" in total)


if __name__ == "__main__":
    main()
