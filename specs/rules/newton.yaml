description: A step to the stationary point of J's quadratic model.
update:
  protocol: batch
  rule:
    a: a - solve(H, grad)
