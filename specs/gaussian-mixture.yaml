name: gaussian-mixture
description: A mixture of Gaussians for each class, each with its own covariance, fitted by EM.
task: multiclass
constants:
  components: 2
discriminant:
  sizes: {m: components}
  parameters:
    P[m]: simplex
    mu[m,i]: real
    Sigma[m,i,j]: positive-definite
  q[m]: sum(i, sum(j, (x[i] - mu[m,i]) * inverse(Sigma)[m,i,j] * (x[j] - mu[m,j])))
  log_density: logsumexp(m, log(P[m]) - q[m]/2 - logdet(Sigma)[m]/2 - d/2*log(2*pi))
criterion: likelihood
update: auto
