name: backprop
description: One hidden layer of sigmoid units under squared error, trained on random samples.
task: multiclass
constants:
  hidden: 16
  eta: 0.5
discriminant:
  sizes:
    j: hidden
  weights:
    w[j,i]: uniform(-1/sqrt(d), 1/sqrt(d))
    w0[j]: uniform(-1, 1)
    v[c,j]: uniform(-1/sqrt(hidden), 1/sqrt(hidden))
    v0[c]: 0
  net[j]: sum(i, w[j,i]*x[i]) + w0[j]
  h[j]: sigmoid(net[j])
  net_out[c]: sum(j, v[c,j]*h[j]) + v0[c]
  g[c]: sigmoid(net_out[c])
criterion:
  loss: 1/2 * sum(c, (t[c] - g[c])^2)
update:
  protocol: single-sample
  order: random
  rule:
    a: a - eta*grad
