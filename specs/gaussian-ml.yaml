name: gaussian-ml
description: A Gaussian for each class, by maximum likelihood. The boundaries are quadratic.
task: multiclass
discriminant:
  parameters:
    mu[i]: real
    Sigma[i,j]: positive-definite
  q: sum(i, sum(j, (x[i] - mu[i]) * inverse(Sigma)[i,j] * (x[j] - mu[j])))
  log_density: -q/2 - logdet(Sigma)/2 - d/2*log(2*pi)
criterion: likelihood
update: auto
