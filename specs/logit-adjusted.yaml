name: logit-adjusted
description: Softmax with the log priors added during training, which aims at the balanced error.
task: multiclass
constants:
  tau: 1
  lambda: 1e-4
discriminant: linear-machine
criterion:
  prior[c]: mean(t[c])
  adjusted[c]: g[c] + tau*log(prior[c])
  loss: -log(exp(adjusted[label]) / sum(c, exp(adjusted[c])))
  penalty: lambda/2 * sum(c, sum(i, w[c,i]^2))
update: auto
predict:
  probability[c]: exp(g[c]) / sum(j, exp(g[j]))
