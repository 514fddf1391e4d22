name: parzen
description: Each class's density from Gaussian Parzen windows of width h.
task: multiclass
constants:
  h: 1
discriminant:
  window: exp(-sum(i, (x[i] - u[i])^2) / (2*h^2)) / (2*pi*h^2)^(d/2)
