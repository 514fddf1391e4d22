name: label-smoothing
description: Cross-entropy against a target that gives every class a share of epsilon.
task: multiclass
constants:
  epsilon: 0.1
  lambda: 1e-4
discriminant: linear-machine
criterion:
  p[c]: exp(g[c]) / sum(j, exp(g[j]))
  loss: -sum(c, ((1 - epsilon)*t[c] + epsilon/size(c)) * log(p[c]))
  penalty: lambda/2 * sum(c, sum(i, w[c,i]^2))
update: auto
predict:
  probability[c]: p[c]
