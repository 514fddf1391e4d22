task: binary
constants:
  lambda: 1e-3
discriminant: linear
criterion:
  loss: 1/(1 + exp(z*g))^2
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
