name: weibull
description: Survival times with a Weibull distribution, some of them censored. It predicts the median.
task: regression
columns:
  event: flag
discriminant:
  weights:
    w[i]: 0
    w0: 0
    log_scale: 0
  g: sum(i, w[i]*x[i]) + w0
criterion:
  s: exp(log_scale)
  u: (log(t) - g)/s
  loss: exp(u) - event*(u - log_scale - log(t))
update: auto
predict:
  value: exp(g) * log(2)^s
