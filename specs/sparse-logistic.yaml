name: sparse-logistic
description: Logistic regression with an L1 penalty, which sets some weights exactly to zero.
task: binary
constants:
  lambda: 0.01
discriminant: linear
criterion:
  loss: log(1 + exp(-z*g))
  penalty: lambda * sum(i, abs(w[i]))
update: auto
predict:
  probability: sigmoid(g)
