name: negative-binomial
description: Regression for counts with mean mu = exp(g) and variance mu + mu^2/theta.
task: regression
discriminant:
  weights:
    w[i]: 0
    w0: 0
    log_theta: 0
  g: sum(i, w[i]*x[i]) + w0
criterion:
  mu: exp(g)
  theta: exp(log_theta)
  loss: >-
    lgamma(theta) - lgamma(t + theta) + lgamma(t + 1)
    - theta*log(theta/(theta + mu)) - t*log(mu/(theta + mu))
update: auto
predict:
  value: mu
