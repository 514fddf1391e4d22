name: naive-poisson
description: Naive Bayes with independent Poisson counts.
task: multiclass
discriminant:
  x: nonnegative
  parameters:
    rate[i]: positive
  log_density: sum(i, x[i]*log(rate[i]) - rate[i] - lgamma(x[i] + 1))
criterion: likelihood
update: auto
