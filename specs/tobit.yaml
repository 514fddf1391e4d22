name: tobit
description: Normal regression in which targets at or below `left` are censored there. It predicts the mean.
task: regression
constants:
  left: 0
discriminant:
  weights:
    w[i]: 0
    w0: 0
    log_scale: 0
  g: sum(i, w[i]*x[i]) + w0
criterion:
  s: exp(log_scale)
  observed: ((t - g)/s)^2/2 + log_scale + log(2*pi)/2
  loss: where(t > left, observed, -log(Phi((left - g)/s)))
update: auto
predict:
  u: (g - left)/s
  value: left + s*(u*Phi(u) + exp(-u^2/2)/sqrt(2*pi))
