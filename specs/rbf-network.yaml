name: rbf-network
description: Gaussian units around learned centres, with learned widths and a softmax output.
task: multiclass
constants:
  hidden: 32
  eta: 0.02
discriminant:
  sizes:
    j: hidden
  weights:
    mu[j,i]: normal(0, 1)
    s[j]: log(d)
    v[c,j]: normal(0, 0.1)
    v0[c]: 0
  r[j]: sum(i, (x[i] - mu[j,i])^2)
  h[j]: exp(-r[j]*exp(-s[j])/2)
  g[c]: sum(j, v[c,j]*h[j]) + v0[c]
criterion: cross-entropy
update:
  rule: adam
  epochs: 200
predict:
  probability[c]: p[c]
