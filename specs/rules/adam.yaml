description: Steps scaled by running means of the gradient and its square, corrected for their start at 0.
constants:
  eta: 0.001
  beta1: 0.9
  beta2: 0.999
  epsilon: 1e-8
update:
  protocol: mini-batch
  state:
    m: 0
    r: 0
  rule:
    m: beta1*m + (1 - beta1)*grad
    r: beta2*r + (1 - beta2)*grad^2
    a: a - eta*(m/(1 - beta1^k))/(sqrt(r/(1 - beta2^k)) + epsilon)
