name: soft-f1
description: Maximises the F1 score, with probabilities in place of decisions.
task: binary
constants:
  lambda: 1e-3
discriminant: linear
criterion:
  p: sigmoid(g)
  maximize: 2*total(t*p) / (total(t) + total(p))
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
