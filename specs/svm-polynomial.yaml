name: svm-polynomial
description: Soft-margin support vector machine with a polynomial kernel.
task: binary
constants:
  C: 1
  degree: 2
discriminant:
  kernel: (sum(i, x[i]*u[i]) + 1)^degree
criterion:
  maximize: sum(p, alpha[p]) - 1/2*sum(p, sum(q, alpha[p]*alpha[q]*z[p]*z[q]*K[p,q]))
  subject_to:
    - 0 <= alpha[p] <= C
    - sum(p, z[p]*alpha[p]) == 0
update: auto
