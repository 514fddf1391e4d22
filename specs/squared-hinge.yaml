name: squared-hinge
description: A linear support vector machine that squares each shortfall from the margin.
task: binary
constants:
  lambda: 1e-4
discriminant: linear
criterion:
  loss: max(0, 1 - z*g)^2
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
