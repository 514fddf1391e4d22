name: ordinal
description: The ordered logit, in which cut points divide one score among ordered classes.
task: multiclass
discriminant:
  sizes:
    m: size(c) - 1
  weights:
    w[i]: 0
    cut[m]: m - (size(m) - 1)/2
  eta: sum(i, w[i]*x[i])
  p[c]: where(c < size(m), sigmoid(cut[c] - eta), 1) - where(c > 0, sigmoid(cut[c - 1] - eta), 0)
  g[c]: log(p[c])
criterion:
  loss: -g[label]
update: auto
predict:
  probability[c]: p[c]
