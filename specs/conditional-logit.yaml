name: conditional-logit
description: The choice of one row from each group, by a softmax of their scores.
task: binary
discriminant:
  weights:
    w[i]: 0
  g: sum(i, w[i]*x[i])
criterion:
  loss: t*(logsumexp(q in group, g[q]) - g)
update: auto
