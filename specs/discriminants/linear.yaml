description: A weighted sum of the features, plus a bias.
discriminant:
  weights:
    w[i]: 0
    w0: 0
  g: sum(i, w[i]*x[i]) + w0
