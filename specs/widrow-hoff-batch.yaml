name: widrow-hoff-batch
description: Gradient descent on the squared error, with all the samples at each step.
task: binary
constants:
  eta: 1e-4
  b: 1
discriminant: homogeneous
criterion:
  loss: 1/2 * (b - z*g)^2
  reduce: sum
update:
  protocol: batch
  rule:
    a: a - eta*grad
