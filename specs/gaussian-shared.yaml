name: gaussian-shared
description: Gaussian classes with one covariance matrix. The boundaries are linear.
task: multiclass
discriminant:
  parameters:
    mu[i]: real
    Sigma[i,j]: shared positive-definite
  q: sum(i, sum(j, (x[i] - mu[i]) * inverse(Sigma)[i,j] * (x[j] - mu[j])))
  log_density: -q/2 - logdet(Sigma)/2 - d/2*log(2*pi)
criterion: likelihood
update: auto
