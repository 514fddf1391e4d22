name: polynomial
description: Logistic regression on all monomials of the features up to a degree.
task: binary
constants:
  degree: 3
  lambda: 1e-3
discriminant:
  features: polynomial(degree)
  weights:
    a[i]: 0
  g: sum(i, a[i]*y[i])
criterion:
  loss: log(1 + exp(-z*g))
  penalty: lambda/2 * sum(i != 0, a[i]^2)
update: auto
predict:
  probability: sigmoid(g)
