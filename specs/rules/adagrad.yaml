description: Each weight's rate falls with the squared gradients that it has seen.
constants:
  eta: 0.1
  epsilon: 1e-8
update:
  protocol: mini-batch
  state:
    r: 0
  rule:
    r: r + grad^2
    a: a - eta*grad/(sqrt(r) + epsilon)
