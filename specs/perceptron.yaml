name: perceptron
description: Fixed-increment single-sample perceptron.
task: binary
constants:
  eta: 1
discriminant:
  weights:
    a[i]: 0
  g: sum(i, a[i]*y[i])
criterion:
  loss: max(0, -z*g)
  reduce: sum
update:
  protocol: single-sample
  order: cyclic
  rule:
    a: a - eta*grad
