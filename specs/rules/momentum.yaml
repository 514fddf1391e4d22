description: Gradient descent that keeps a share of its last step.
constants:
  eta: 0.01
  mu: 0.9
update:
  protocol: mini-batch
  state:
    velocity: 0
  rule:
    velocity: mu*velocity - eta*grad
    a: a + velocity
