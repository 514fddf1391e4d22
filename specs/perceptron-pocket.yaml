name: perceptron-pocket
description: Perceptron that keeps the weights with the fewest training errors.
extends: perceptron
update:
  protocol: single-sample
  rule:
    a: a - eta*grad
  keep: best
