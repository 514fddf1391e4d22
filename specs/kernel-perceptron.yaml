name: kernel-perceptron
description: The fixed-increment perceptron in the feature space of a Gaussian kernel.
task: binary
constants:
  eta: 1
  sigma: 1
discriminant:
  kernel: exp(-sum(i, (x[i] - u[i])^2) / (2*sigma^2))
criterion:
  loss: max(0, -z*g)
  reduce: sum
update:
  protocol: single-sample
  order: cyclic
  rule:
    a: a - eta*grad
