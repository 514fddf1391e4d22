name: probit
description: Probit regression, whose probabilities follow the normal distribution function.
task: binary
constants:
  lambda: 1e-4
discriminant: linear
criterion:
  loss: -log(Phi(z*g))
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
predict:
  probability: Phi(g)
