name: kernel-logistic
description: Logistic regression in the feature space of a Gaussian kernel.
task: binary
constants:
  lambda: 1e-4
  sigma: 1
discriminant:
  kernel: exp(-sum(i, (x[i] - u[i])^2) / (2*sigma^2))
criterion:
  loss: log(1 + exp(-z*g))
  penalty: lambda/2 * norm(w)^2
update: auto
predict:
  probability: sigmoid(g)
