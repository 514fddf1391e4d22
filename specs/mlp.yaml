name: mlp
description: One hidden layer of tanh units under softmax cross-entropy, trained by Adam.
task: multiclass
constants:
  hidden: 64
  eta: 0.003
  lambda: 1e-4
discriminant:
  sizes:
    j: hidden
  weights:
    w[j,i]: uniform(-1/sqrt(d), 1/sqrt(d))
    w0[j]: 0
    v[c,j]: uniform(-1/sqrt(hidden), 1/sqrt(hidden))
    v0[c]: 0
  net[j]: sum(i, w[j,i]*x[i]) + w0[j]
  h[j]: tanh(net[j])
  g[c]: sum(j, v[c,j]*h[j]) + v0[c]
criterion:
  p[c]: exp(g[c]) / sum(m, exp(g[m]))
  loss: -log(p[label])
  penalty: lambda/2 * (sum(j, sum(i, w[j,i]^2)) + sum(c, sum(j, v[c,j]^2)))
update:
  protocol: mini-batch
  batch_size: 32
  rule: adam
  epochs: 200
predict:
  probability[c]: p[c]
