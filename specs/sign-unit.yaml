name: sign-unit
description: The simple perceptron, with the output sign(g) and its error-correction rule.
task: binary
constants:
  eta: 0.5
discriminant: homogeneous
criterion:
  loss: abs(z - sign(g))/2
  reduce: sum
update:
  protocol: single-sample
  order: cyclic
  rule:
    a: a + eta*(z - sign(g))*y
