name: group-lasso
description: Least squares with a penalty on each group's norm, which sets whole groups exactly to zero.
task: regression
constants:
  lambda: 0.01
  group[i]: i   # each feature's group, counted from 0; -1 leaves a feature unpenalised
discriminant:
  sizes:
    k: max_over(i, group[i]) + 1
  weights:
    w[i]: 0
    w0: 0
  g: sum(i, w[i]*x[i]) + w0
criterion:
  loss: 1/2 * (t - g)^2
  penalty: lambda * sum(k, sqrt(sum(i if group[i] == k, 1)) * sqrt(sum(i if group[i] == k, w[i]^2)))
update: auto
