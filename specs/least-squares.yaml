name: least-squares
description: Ordinary least-squares regression.
task: regression
discriminant: linear
criterion:
  loss: 1/2 * (t - g)^2
update: auto
