name: quadratic
description: Logistic regression on the features, their squares and their products.
task: binary
constants:
  lambda: 1e-3
discriminant:
  features: polynomial(2)
  weights:
    a[i]: 0
  g: sum(i, a[i]*y[i])
criterion:
  loss: log(1 + exp(-z*g))
  penalty: lambda/2 * sum(i != 0, a[i]^2)
update: auto
predict:
  probability: sigmoid(g)
