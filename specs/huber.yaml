name: huber
description: Robust regression, with a loss that is squared up to delta and linear beyond.
task: regression
constants:
  delta: 1
  lambda: 1e-6
discriminant: linear
criterion:
  r: t - g
  loss: where(abs(r) <= delta, r^2/2, delta*(abs(r) - delta/2))
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
