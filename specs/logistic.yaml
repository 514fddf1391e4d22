name: logistic
description: Logistic regression with an L2 penalty.
task: binary
constants:
  lambda: 1e-4
discriminant: linear
criterion:
  loss: log(1 + exp(-z*g))
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
predict:
  probability: sigmoid(g)
