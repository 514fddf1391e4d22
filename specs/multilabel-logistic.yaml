name: multilabel-logistic
description: Logistic regression for each of several labels that a row may have at once.
task: multilabel
constants:
  lambda: 1e-4
discriminant: linear-machine
criterion:
  loss: sum(c, log(1 + exp(-z[c]*g[c])))
  penalty: lambda/2 * sum(c, sum(i, w[c,i]^2))
update: auto
predict:
  probability[c]: sigmoid(g[c])
