description: A fixed step down the gradient.
constants:
  eta: 0.1
update:
  protocol: batch
  rule:
    a: a - eta*grad
