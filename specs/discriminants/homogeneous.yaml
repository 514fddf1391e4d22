description: One weight vector over the augmented features y = [1, x].
discriminant:
  weights:
    a[i]: 0
  g: sum(i, a[i]*y[i])
