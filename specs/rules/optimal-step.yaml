description: Gradient descent with the step that minimises J's quadratic model along the gradient.
update:
  protocol: batch
  rule:
    eta: dot(grad, grad)/dot(grad, H @ grad)
    a: where(norm(grad) > 0, a - eta*grad, a)
