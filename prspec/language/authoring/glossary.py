"""What each key of a spec means: the comments in a new spec, and an editor's hover text."""

#: By the key's path, with dots.
MEANINGS = {
    "name": "Names the generated module. Defaults to the file's stem.",
    "description": "One line on what this is.",
    "extends": "A shipped spec's name, or a relative path. The keys given here replace its keys.",
    "task": "binary, multiclass, multilabel or regression. A binary spec also handles more than "
    "two classes.",
    "constants": "Numbers with defaults. `--set NAME=VALUE` changes one without recompiling. "
    "A key with indices, such as cost[c,m], is an array: one number, a formula, or lists.",
    "columns": "A row's values that are neither features nor the target, each with its domain: "
    "real, positive, nonnegative, unit or flag. teacher[c] has one for each class.",
    "multiclass": "How a binary spec meets more classes: one-vs-rest, one-vs-one or kesler.",
    "discriminant": "From a sample to its score. x[i] are its d features; indices count from 0.",
    "discriminant.sizes": "The size of an index letter, such as the number of hidden units: "
    "a formula of constants, d and size(c).",
    "discriminant.weights": "What is learned, with initial values: a formula, uniform(lo, hi) "
    "or normal(mean, sd).",
    "discriminant.features": "Defines y[i]: augmented is [1, x]; or polynomial(m), or a list of "
    "formulas.",
    "discriminant.g": "The score. For two classes, the positive one is chosen if g > 0.",
    "discriminant.kernel": "The kernel of two samples, x and u.",
    "discriminant.parameters": "What is learned for each class, with its domain: real, positive, "
    "unit, simplex or positive-definite. After `shared`, all classes have one value.",
    "discriminant.x": "The features' domain, for a density: real, or nonnegative as counts are.",
    "discriminant.log_density": "log p(x | class). A matrix M also gives inverse(M)[i,j] and "
    "logdet(M).",
    "discriminant.window": "The density at x that the training sample u contributes.",
    "discriminant.distance": "How far x is from the training sample u.",
    "discriminant.neighbours": "How many of the nearest samples vote.",
    "discriminant.vote": "A neighbour's vote: a formula in `distance`.",
    "criterion.hyperparameters": "The prior's own parameters, with their first values.",
    "criterion.log_prior": "The logarithm of the parameters' density. With `hyperparameters` it "
    "is normalised; without, it is maximised together with the likelihood.",
    "update.posterior": "The hyperparameters after n samples, from mean(...) and cov(..., ...).",
    "predict.log_predictive": "log p(x | class), with the parameters integrated out.",
    "criterion": "What training optimises. Never write a derivative: prspec works them out.",
    "criterion.minimize": "In place of `loss`: a formula of mean(...) and total(...) over rows.",
    "criterion.maximize": "In place of `loss`: a formula of mean(...) and total(...) over rows. "
    "With a kernel, the dual: a formula of alpha[p], the classes z[p] and K[p,q].",
    "criterion.subject_to": "A list of linear comparisons of the weights, such as w[i] >= 0. "
    "For a dual: bounds on alpha[p], and at most one equality.",
    "criterion.loss": "One sample's cost. Keys above it are helper formulas of your own.",
    "criterion.penalty": "A cost on the weights or on means, counted once. Optional. With a "
    "kernel, it is a multiple of norm(w)^2.",
    "criterion.reduce": "Whether J has the mean or the sum of the samples' losses.",
    "update": "`auto` picks a solver that reaches the optimum. A rule runs exactly as written.",
    "update.protocol": "batch, mini-batch, single-sample or online.",
    "update.order": "cyclic, shuffled (anew in each epoch) or random (with replacement).",
    "update.batch_size": "The samples in one step of the mini-batch protocol.",
    "update.rule": "Assignments, top to bottom, or a rule's name. `a` is all the weights, `grad` "
    "the gradient, `H` the Hessian, `k` the step, `epoch` and `epochs` the epoch and its limit.",
    "update.state": "Vectors shaped like the weights, with initial values, kept between steps.",
    "update.when": "Run the rule only for a sample where this holds.",
    "update.stop": "A condition that counts as convergence, tested after each epoch.",
    "update.epochs": "The most passes over the data.",
    "update.tol": "The relative tolerance for convergence. 0 runs all epochs.",
    "update.keep": "The weights to keep: last, best (fewest training errors) or average.",
    "predict": "What the scores mean: `probability`, `probability[c]`, or a regression's `value`.",
    "expect": "Derivatives worked out by hand, which `prspec build` checks. Update or delete "
    "them when the formulas change.",
}

TARGETS = {
    "binary": "The target is z (+1 or -1) or t (1 or 0); the second class, as sorted, is +1.",
    "multiclass": "The target is `label`, as in g[label], or the one-hot t[c].",
    "multilabel": "The targets are z[c] (+1 or -1) or t[c] (1 or 0), one for each label.",
    "regression": "The target is t. With several scores g[c], the targets are t[c].",
}
