description: One linear score for each class.
discriminant:
  weights:
    w[c,i]: 0
    w0[c]: 0
  g[c]: sum(i, w[c,i]*x[i]) + w0[c]
