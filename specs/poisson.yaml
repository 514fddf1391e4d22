name: poisson
description: Poisson regression for counts, whose mean is exp(g).
task: regression
constants:
  lambda: 1e-4
discriminant: linear
criterion:
  loss: exp(g) - t*g
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
predict:
  value: exp(g)
