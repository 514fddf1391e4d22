name: factorization-machine
description: A linear score plus all pairwise products of features, with weights of low rank.
task: binary
constants:
  rank: 8
  eta: 0.05
  lambda: 1e-3
discriminant:
  sizes:
    f: rank
  weights:
    w[i]: 0
    w0: 0
    v[f,i]: normal(0, 0.05)
  s[f]: sum(i, v[f,i]*x[i])
  q[f]: sum(i, (v[f,i]*x[i])^2)
  g: w0 + sum(i, w[i]*x[i]) + 1/2*sum(f, s[f]^2 - q[f])
criterion:
  loss: log(1 + exp(-z*g))
  penalty: lambda/2 * (sum(i, w[i]^2) + sum(f, sum(i, v[f,i]^2)))
update:
  rule: adagrad
  epochs: 100
predict:
  probability: sigmoid(g)
