name: hinge
description: The linear support vector machine, in its primal form.
task: binary
constants:
  lambda: 1e-4
discriminant: linear
criterion:
  loss: max(0, 1 - z*g)
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
