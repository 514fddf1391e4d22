name: softmax
description: Multinomial logistic regression, a linear machine under cross-entropy.
task: multiclass
constants:
  lambda: 1e-4
discriminant: linear-machine
criterion:
  p[c]: exp(g[c]) / sum(j, exp(g[j]))
  loss: -log(p[label])
  penalty: lambda/2 * sum(c, sum(i, w[c,i]^2))
update: auto
predict:
  probability[c]: p[c]
