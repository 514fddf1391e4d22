name: perceptron-margin
description: Variable-increment perceptron that corrects every sample within the margin b.
task: binary
constants:
  b: 1
  eta: 1
discriminant: homogeneous
criterion:
  loss: max(0, b - z*g)
  reduce: sum
update:
  protocol: single-sample
  when: z*g <= b
  rule:
    a: a - eta/sqrt(k)*grad
