name: fused-lasso
description: Least squares with a penalty on the steps between neighbouring weights, which makes runs of them exactly equal.
task: regression
constants:
  lambda: 0.01
discriminant: linear
criterion:
  loss: 1/2 * (t - g)^2
  penalty: lambda * sum(i > 0, abs(w[i] - w[i - 1]))
update: auto
