name: generalized-cross-entropy
description: A bounded loss for noisy labels, between cross-entropy (q near 0) and absolute error.
task: multiclass
constants:
  q: 0.7
  lambda: 1e-4
discriminant: linear-machine
criterion:
  p[c]: exp(g[c]) / sum(j, exp(g[j]))
  loss: (1 - p[label]^q) / q
  penalty: lambda/2 * sum(c, sum(i, w[c,i]^2))
update: auto
predict:
  probability[c]: p[c]
