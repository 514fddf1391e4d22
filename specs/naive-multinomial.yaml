name: naive-multinomial
description: Naive Bayes for word counts. Each word is drawn by itself, with the probabilities p.
task: multiclass
constants:
  alpha: 1   # added to every count, as the mode of a Dirichlet prior with alpha + 1
discriminant:
  x: nonnegative
  parameters:
    p[i]: simplex
  log_density: sum(i, x[i]*log(p[i]))
criterion:
  log_prior: sum(i, alpha*log(p[i]))
update: auto
