name: lasso
description: Least squares with an L1 penalty, which sets some weights exactly to zero.
task: regression
constants:
  lambda: 0.01
discriminant: linear
criterion:
  loss: 1/2 * (t - g)^2
  penalty: lambda * sum(i, abs(w[i]))
update: auto
