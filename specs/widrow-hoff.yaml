name: widrow-hoff
description: The Widrow-Hoff (LMS) rule, one sample at a time, with a falling rate.
task: binary
constants:
  eta: 0.01
  b: 1
discriminant: homogeneous
criterion:
  loss: 1/2 * (b - z*g)^2
  reduce: sum
update:
  protocol: single-sample
  rule:
    a: a - eta/sqrt(k)*grad
