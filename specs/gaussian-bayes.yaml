name: gaussian-bayes
description: >
  Gaussian classes under a normal-inverse-Wishart prior, classified by the predictive density,
  which is Student's t.
task: multiclass
constants:
  kappa0: 0.01   # the prior on the mean is worth this many samples,
  nu0: 1         # and that on the covariance this many
discriminant:
  parameters:
    mu[i]: real
    Sigma[i,j]: positive-definite
  q: sum(i, sum(j, (x[i] - mu[i]) * inverse(Sigma)[i,j] * (x[j] - mu[j])))
  log_density: -q/2 - logdet(Sigma)/2 - d/2*log(2*pi)
criterion:
  hyperparameters:
    kappa: kappa0
    nu: d + 1 + nu0
    # In the data's own units. Numbers in place of the pooled values give a fixed prior.
    m[i]: pooled_mean[i]
    Psi[i,j]: where(i == j, nu0*pooled_variance[i], 0)
  normal: >
    d/2*log(kappa/(2*pi)) - logdet(Sigma)/2
    - kappa/2*sum(i, sum(j, (mu[i] - m[i]) * inverse(Sigma)[i,j] * (mu[j] - m[j])))
  wishart: >
    nu/2*(logdet(Psi) - d*log(2)) - d*(d - 1)/4*log(pi) - sum(i, lgamma((nu - i)/2))
    - (nu + d + 1)/2*logdet(Sigma) - sum(i, sum(j, Psi[i,j]*inverse(Sigma)[i,j]))/2
  log_prior: normal + wishart
update:
  posterior:
    kappa: kappa + n
    nu: nu + n
    m[i]: m[i] + n/(kappa + n)*(mean(x[i]) - m[i])
    Psi[i,j]: >
      Psi[i,j] + n*cov(x[i], x[j]) + kappa*n/(kappa + n)*(mean(x[i]) - m[i])*(mean(x[j]) - m[j])
predict:
  s: kappa/(kappa + 1)
  r: sum(i, sum(j, (x[i] - m[i]) * inverse(Psi)[i,j] * (x[j] - m[j])))
  log_predictive: >
    lgamma((nu + 1)/2) - lgamma((nu + 1 - d)/2) + d/2*log(s/pi) - logdet(Psi)/2
    - (nu + 1)/2*log(1 + s*r)
