name: cox
description: Cox's proportional hazards, with Efron's rule for ties. Groups are strata. It predicts the relative hazard.
task: regression
columns:
  event: flag
discriminant:
  weights:
    w[i]: 0
  g: sum(i, w[i]*x[i])
criterion:
  at_risk: logsumexp(q in group if t[q] >= t, g[q])
  tied: logsumexp(q in group if t[q] == t and event[q] == 1, g[q])
  earlier: sum(q in group if t[q] == t and q < row, event[q])
  deaths: sum(q in group if t[q] == t, event[q])
  loss: where(event == 1, at_risk + log(1 - earlier/deaths * exp(tied - at_risk)) - g, 0)
update: auto
predict:
  value: exp(g)
