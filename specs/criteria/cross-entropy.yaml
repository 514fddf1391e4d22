description: The negative log of the softmax probability of the true class.
criterion:
  p[c]: exp(g[c]) / sum(m, exp(g[m]))
  loss: -log(p[label])
