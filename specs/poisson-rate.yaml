name: poisson-rate
description: Poisson regression for counts whose mean is proportional to an exposure.
task: regression
columns:
  exposure: positive
discriminant:
  weights:
    w[i]: 0
    w0: 0
  g: sum(i, w[i]*x[i]) + w0 + log(exposure)
criterion:
  loss: exp(g) - t*g + lgamma(t + 1)
update: auto
predict:
  value: exp(g)
