name: perceptron-batch
description: Batch perceptron, which adds up all the misclassified samples at each step.
task: binary
constants:
  eta: 1
discriminant: homogeneous
criterion:
  loss: max(0, -z*g)
  reduce: sum
update:
  protocol: batch
  rule:
    a: a - eta*grad
