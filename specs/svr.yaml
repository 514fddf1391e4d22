name: svr
description: Support vector regression with a Gaussian kernel.
task: regression
constants:
  lambda: 1e-3
  sigma: 1
  epsilon: 0.1
discriminant:
  kernel: exp(-sum(i, (x[i] - u[i])^2) / (2*sigma^2))
criterion:
  loss: max(0, abs(t - g) - epsilon)
  penalty: lambda/2 * norm(w)^2
update: auto
