name: lenet
description: Two layers of convolution and max pooling on a square image, trained by Adam.
task: multiclass
constants:
  side: 28
  filters1: 8
  filters2: 16
  eta: 0.003
discriminant:
  sizes:
    e: filters1
    f: filters2
    u: 5
    v: 5
    m: 2
    l: 2
    p: side - 4
    q: side - 4
    r: (side - 4)/2
    s: (side - 4)/2
    i: (side - 12)/2
    j: (side - 12)/2
    a: (side - 12)/4
    b: (side - 12)/4
  weights:
    K[e,u,v]: normal(0, 0.2)
    k0[e]: 0
    L[f,e,u,v]: normal(0, 0.2/sqrt(filters1))
    l0[f]: 0
    V[c,f,a,b]: normal(0, 0.03)
    v0[c]: 0
  # Pixels may come in any unit.
  unit: sqrt(mean(sum(o, x[o]^2))/d)
  net1[e,p,q]: sum(u, sum(v, K[e,u,v]/unit * x[side*(p + u) + q + v]))
  h1[e,r,s]: max(0, k0[e] + max_over(m, max_over(l, net1[e, 2*r + m, 2*s + l])))
  net2[f,i,j]: sum(e, sum(u, sum(v, L[f,e,u,v]*h1[e, i + u, j + v])))
  h2[f,a,b]: max(0, l0[f] + max_over(m, max_over(l, net2[f, 2*a + m, 2*b + l])))
  g[c]: sum(f, sum(a, sum(b, V[c,f,a,b]*h2[f,a,b]))) + v0[c]
criterion:
  probable[c]: exp(g[c]) / sum(k, exp(g[k]))
  loss: -log(probable[label])
update:
  protocol: mini-batch
  batch_size: 64
  rule: adam
  epochs: 15
predict:
  probability[c]: probable[c]
