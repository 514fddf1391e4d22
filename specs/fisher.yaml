name: fisher
description: Fisher's linear discriminant, which parts the classes' means most for their spread.
task: binary
discriminant:
  weights:
    # The floor keeps rounding from giving a constant column a vast weight.
    w[i]: (mean(x[i] if z > 0) - mean(x[i] if z < 0)) /
      (mean((x[i] - mean(x[i]))^2) + 1e-8*mean(x[i])^2 + 1e-300)
    w0: 0
  g: sum(i, w[i]*x[i]) + w0
criterion:
  m1: mean(g if z > 0)
  m0: mean(g if z < 0)
  within: mean((g - where(z > 0, m1, m0))^2)
  maximize: (m1 - m0)^2 / within
  # The ratio leaves g's scale and origin open. This is 0 at a unit spread around the midpoint.
  penalty: (within - 1)^2 + (m1 + m0)^2
update: auto
