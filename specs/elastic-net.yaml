name: elastic-net
description: Least squares with a mix of the L1 and L2 penalties.
task: regression
constants:
  lambda: 0.01
  l1_ratio: 0.5
discriminant: linear
criterion:
  loss: 1/2 * (t - g)^2
  penalty: lambda * sum(i, l1_ratio*abs(w[i]) + (1 - l1_ratio)/2 * w[i]^2)
update: auto
