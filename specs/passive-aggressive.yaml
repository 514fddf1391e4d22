name: passive-aggressive
description: Each sample moves the weights just enough for a margin of 1, by at most C.
task: binary
constants:
  C: 1
discriminant: homogeneous
criterion:
  loss: max(0, 1 - z*g)
update:
  protocol: single-sample
  rule:
    step: min(C, loss / sum(i, y[i]^2))
    a: a - step*grad
  epochs: 20
