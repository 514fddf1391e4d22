name: mse
description: Minimum squared error, ‖Ya − b‖², which the pseudoinverse solves.
task: binary
constants:
  b: 1
discriminant: homogeneous
criterion:
  loss: (z*g - b)^2
  reduce: sum
update: auto
