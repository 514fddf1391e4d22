# Criteria from papers, none of them shipped, typed from memory in the spec language. `compact` is
# the yardstick for a printed gradient: model-written in the papers' style, since many papers print
# none, and checked numerically. Its keys are those of `derive --format json`; others name parts.

ArcFace:
  task: multiclass
  constants: {s: 4, m: 0.5}
  discriminant:
    weights: {"w[c,i]": "normal(0, 1)"}
    g[c]: sum(i, w[c,i]*x[i])/(sqrt(sum(i, w[c,i]^2))*sqrt(sum(i, x[i]^2)))
  criterion:
    theta[c]: acos(g[c])
    loss: -log(exp(s*cos(theta[label] + m))/(exp(s*cos(theta[label] + m)) + sum(j != label, exp(s*cos(theta[j])))))
  compact:
    U[c]: s*cos(theta[c] + m*t[c])
    P[c]: exp(U[c])/sum(j, exp(U[j]))
    diff(loss, g[c]): s*(P[c] - t[c])*sin(theta[c] + m*t[c])/sin(theta[c])

CosFace:
  task: multiclass
  constants: {s: 4, m: 0.35}
  criterion:
    loss: -log(exp(s*(g[label] - m))/(exp(s*(g[label] - m)) + sum(j != label, exp(s*g[j]))))
  compact:
    P[c]: exp(s*(g[c] - m*t[c]))/sum(j, exp(s*(g[j] - m*t[j])))
    diff(loss, g[c]): s*(P[c] - t[c])

balanced softmax:
  task: multiclass
  criterion:
    N[c]: total(t[c])
    loss: -log(N[label]*exp(g[label])/sum(j, N[j]*exp(g[j])))
  compact:
    P[c]: N[c]*exp(g[c])/sum(j, N[j]*exp(g[j]))
    diff(loss, g[c]): P[c] - t[c]

Poly-1:
  task: multiclass
  constants: {epsilon: 2}
  criterion:
    P_t: exp(g[label])/sum(j, exp(g[j]))
    loss: -log(P_t) + epsilon*(1 - P_t)
  compact:
    P[c]: exp(g[c])/sum(j, exp(g[j]))
    diff(loss, g[c]): (1 + epsilon*P_t)*(P[c] - t[c])

symmetric cross-entropy:
  task: multiclass
  constants: {alpha: 0.1, beta: 1, A: -4}
  criterion:
    p[c]: exp(g[c])/sum(j, exp(g[j]))
    ce: -sum(c, t[c]*log(p[c]))
    rce: -sum(c, p[c]*where(c == label, 0, A))
    loss: alpha*ce + beta*rce
  compact:
    diff(loss, g[c]): (alpha - A*beta*p[label])*(p[c] - t[c])

confidence penalty:
  task: multiclass
  constants: {beta: 0.3}
  criterion:
    p[c]: exp(g[c])/sum(j, exp(g[j]))
    H: -sum(c, p[c]*log(p[c]))
    loss: -log(p[label]) - beta*H
  compact:
    diff(loss, g[c]): p[c] - t[c] + beta*p[c]*(log(p[c]) + H)

forward correction:
  task: multiclass
  constants:
    T[c,e]: [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]]
  criterion:
    p[c]: exp(g[c])/sum(j, exp(g[j]))
    loss: -log(sum(j, T[j,label]*p[j]))
  compact:
    diff(loss, g[c]): p[c] - T[c,label]*p[c]/sum(j, T[j,label]*p[j])

N-pair:
  task: multiclass
  criterion:
    loss: log(1 + sum(j != label, exp(g[j] - g[label])))
  compact:
    P[c]: exp(g[c])/sum(j, exp(g[j]))
    diff(loss, g[c]): P[c] - t[c]

z-loss:
  task: multiclass
  constants: {alpha: 0.01}
  criterion:
    Z: sum(c, exp(g[c]))
    loss: -log(exp(g[label])/Z) + alpha*log(Z)^2
  compact:
    diff(loss, g[c]): (1 + 2*alpha*log(Z))*exp(g[c])/Z - t[c]

LogitNorm:
  task: multiclass
  constants: {tau: 0.5}
  criterion:
    N: sqrt(sum(c, g[c]^2))
    loss: -log(exp(g[label]/(tau*N))/sum(c, exp(g[c]/(tau*N))))
  compact:
    P[c]: exp(g[c]/(tau*N))/sum(j, exp(g[j]/(tau*N)))
    diff(loss, g[c]): (P[c] - t[c] - g[c]*sum(j, (P[j] - t[j])*g[j])/N^2)/(tau*N)

asymmetric:
  task: multilabel
  constants: {gamma_pos: 1, gamma_neg: 4, m: 0.05}
  discriminant: linear-machine
  criterion:
    p[c]: sigmoid(g[c])
    p_m[c]: max(p[c] - m, 0)
    L_pos[c]: (1 - p[c])^gamma_pos*log(p[c])
    L_neg[c]: p_m[c]^gamma_neg*log(1 - p_m[c])
    loss: sum(c, -t[c]*L_pos[c] - (1 - t[c])*L_neg[c])
  compact:
    diff(loss, g[c]): >-
      where(t[c] == 1, (1 - p[c])^gamma_pos*(gamma_pos*p[c]*log(p[c]) + p[c] - 1), where(p[c] > m,
      p_m[c]^gamma_neg*(1/(1 - p_m[c]) - gamma_neg*log(1 - p_m[c])/p_m[c])*p[c]*(1 - p[c]), 0))

tangent:
  task: binary
  criterion:
    loss: (2*atan(z*g) - 1)^2
  compact:
    diff(loss, g): 4*z*(2*atan(z*g) - 1)/(1 + g^2)

V-Net Dice:
  task: binary
  criterion:
    p: 1/(1 + exp(-g))
    maximize: 2*total(p*t)/(total(p^2) + total(t^2))
  compact:
    S: total(p^2) + total(t^2)
    diff(J, w[i]): -2*total((t*S - 2*p*total(p*t))*p*(1 - p)*x[i])/S^2

ZLPR:
  task: multilabel
  discriminant: linear-machine
  criterion:
    loss: log(1 + sum(c, t[c]*exp(-g[c]))) + log(1 + sum(c, (1 - t[c])*exp(g[c])))
  compact:
    diff(loss, g[c]): >-
      (1 - t[c])*exp(g[c])/(1 + sum(j, (1 - t[j])*exp(g[j])))
      - t[c]*exp(-g[c])/(1 + sum(j, t[j]*exp(-g[j])))

Barron:
  task: regression
  constants: {alpha: 0.5, s: 1.5}
  criterion:
    r: g - t
    loss: abs(alpha - 2)/alpha*(((r/s)^2/abs(alpha - 2) + 1)^(alpha/2) - 1)
  compact:
    diff(loss, g): r/s^2*((r/s)^2/abs(alpha - 2) + 1)^(alpha/2 - 1)

mixture of experts:
  task: regression
  constants: {experts: 2}
  discriminant:
    sizes: {j: experts, k: experts}
    weights: {"w[j,i]": "normal(0, 1)", "v[j,i]": 0}
    o[j]: sum(i, w[j,i]*x[i])
    a[j]: sum(i, v[j,i]*x[i])
    p[j]: exp(a[j])/sum(k, exp(a[k]))
    g: sum(j, p[j]*o[j])
  criterion:
    loss: -log(sum(j, p[j]*exp(-(t - o[j])^2/2)))
  compact:
    H[j]: p[j]*exp(-(t - o[j])^2/2)/sum(k, p[k]*exp(-(t - o[k])^2/2))
    diff(loss, w[j,i]): -H[j]*(t - o[j])*x[i]
    diff(loss, v[j,i]): (p[j] - H[j])*x[i]

zero-inflated Poisson:
  task: regression
  discriminant:
    weights: {"w[i]": 0, "v[i]": 0}
    g: sum(i, w[i]*x[i])
    a: sum(i, v[i]*x[i])
  criterion:
    lambda: exp(g)
    p: exp(a)/(1 + exp(a))
    loss: -log(where(t == 0, p + (1 - p)*exp(-lambda), (1 - p)*exp(-lambda)*lambda^t/exp(lgamma(t + 1))))
  compact:
    Z: where(t == 0, p/(p + (1 - p)*exp(-lambda)), 0)
    diff(loss, w[i]): (1 - Z)*(lambda - t)*x[i]
    diff(loss, v[i]): (p - Z)*x[i]

beta regression:
  task: regression
  columns: {Y: unit}
  discriminant:
    weights: {"w[i]": 0, s: 0}
    g: sum(i, w[i]*x[i])
  criterion:
    mu: exp(g)/(1 + exp(g))
    phi: exp(s)
    loss: -(lgamma(phi) - lgamma(mu*phi) - lgamma((1 - mu)*phi) + (mu*phi - 1)*log(Y) + ((1 - mu)*phi - 1)*log(1 - Y))
  compact:
    R: log(Y/(1 - Y)) - digamma(mu*phi) + digamma((1 - mu)*phi)
    diff(loss, g): -phi*R*mu*(1 - mu)
    diff(loss, s): -phi*(mu*R + log(1 - Y) - digamma((1 - mu)*phi) + digamma(phi))

Student's t:
  task: regression
  constants: {nu: 4}
  discriminant:
    weights: {"w[i]": 0, s: 0}
    g: sum(i, w[i]*x[i])
  criterion:
    sigma: exp(s)
    delta: (t - g)/sigma
    loss: log(sigma) + (nu + 1)/2*log(1 + delta^2/nu)
  compact:
    W: (nu + 1)/(nu + delta^2)
    diff(loss, g): -W*delta/sigma
    diff(loss, s): 1 - W*delta^2

wing:
  task: regression
  constants: {omega: 1, epsilon: 0.5}
  criterion:
    r: g - t
    C: omega - omega*log(1 + omega/epsilon)
    loss: where(abs(r) < omega, omega*log(1 + abs(r)/epsilon), abs(r) - C)
  compact:
    diff(loss, g): sign(r)*where(abs(r) < omega, omega/(epsilon + abs(r)), 1)
