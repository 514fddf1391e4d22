name: ldam
description: Softmax with a margin for each class, which is wider for a rarer one.
task: multiclass
constants:
  max_margin: 0.5
  lambda: 1e-4
discriminant: linear-machine
criterion:
  count[c]: total(t[c])
  margin[c]: max_margin * (min_over(j, count[j]) / count[c])^(1/4)
  shifted[c]: g[c] - margin[c]*t[c]
  loss: -log(exp(shifted[label]) / sum(c, exp(shifted[c])))
  penalty: lambda/2 * sum(c, sum(i, w[c,i]^2))
update: auto
predict:
  probability[c]: exp(g[c]) / sum(j, exp(g[j]))
