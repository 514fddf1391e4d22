name: relaxation
description: Single-sample relaxation, which moves a sample eta times its distance to the margin b.
task: binary
constants:
  b: 1
  eta: 1.5
discriminant: homogeneous
criterion:
  loss: 1/2 * max(0, b - z*g)^2 / sum(i, y[i]^2)
  reduce: sum
update:
  protocol: single-sample
  rule:
    a: a - eta*grad
