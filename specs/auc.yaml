name: auc
description: A logistic loss on every pair of a positive and a negative row, which aims at the area under the ROC curve.
task: binary
constants:
  lambda: 1e-4
discriminant:
  weights:
    w[i]: 0
  # Pairs cannot learn a bias, so g is 0 halfway between the classes.
  middle[i]: (mean(x[i] if z > 0) + mean(x[i] if z < 0))/2
  g: sum(i, w[i]*(x[i] - middle[i]))
criterion:
  pairs: total(t)*total(1 - t)
  loss: n/pairs * sum(q in group if t[q] < t, softplus(g[q] - g))
  penalty: lambda/2 * sum(i, w[i]^2)
update: auto
