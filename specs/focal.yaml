name: focal
description: Logistic regression that discounts the samples it already gets right.
task: binary
constants:
  gamma: 2
  lambda: 1e-4
discriminant: linear
criterion:
  p: sigmoid(z*g)
  loss: -(1 - p)^gamma * log(p)
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
predict:
  probability: sigmoid(g)
