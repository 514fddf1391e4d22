name: distillation
description: Softmax that learns from the labels and from a teacher's probabilities at temperature T.
task: multiclass
constants:
  alpha: 0.5
  T: 2
  lambda: 1e-4
columns:
  teacher[c]: unit
discriminant: linear-machine
criterion:
  p[c]: exp(g[c]) / sum(j, exp(g[j]))
  soft[c]: exp(g[c]/T) / sum(j, exp(g[j]/T))
  target[c]: teacher[c]^(1/T) / sum(j, teacher[j]^(1/T))
  loss: -(1 - alpha)*log(p[label]) - alpha*T^2 * sum(c, target[c]*log(soft[c]))
  penalty: lambda/2 * sum(c, sum(i, w[c,i]^2))
update: auto
predict:
  probability[c]: p[c]
