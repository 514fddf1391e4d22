name: svm-linear
description: Soft-margin support vector machine with a linear boundary.
task: binary
constants:
  C: 1
discriminant:
  kernel: sum(i, x[i]*u[i])
criterion:
  maximize: sum(p, alpha[p]) - 1/2*sum(p, sum(q, alpha[p]*alpha[q]*z[p]*z[q]*K[p,q]))
  subject_to:
    - 0 <= alpha[p] <= C
    - sum(p, z[p]*alpha[p]) == 0
update: auto
