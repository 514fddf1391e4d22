name: svm-gaussian
description: Soft-margin support vector machine with a Gaussian kernel.
task: binary
constants:
  C: 1
  sigma: 1
discriminant:
  kernel: exp(-sum(i, (x[i] - u[i])^2) / (2*sigma^2))
criterion:
  maximize: sum(p, alpha[p]) - 1/2*sum(p, sum(q, alpha[p]*alpha[q]*z[p]*z[q]*K[p,q]))
  subject_to:
    - 0 <= alpha[p] <= C
    - sum(p, z[p]*alpha[p]) == 0
update: auto
