name: naive-gaussian
description: Naive Bayes with independent Gaussian features.
task: multiclass
discriminant:
  parameters:
    mu[i]: real
    v[i]: positive
  log_density: sum(i, -(x[i] - mu[i])^2/(2*v[i]) - log(2*pi*v[i])/2)
criterion: likelihood
update: auto
