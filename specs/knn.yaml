name: knn
description: A vote among the k nearest samples, by Euclidean distance.
task: multiclass
constants:
  k: 5
discriminant:
  distance: sqrt(sum(i, (x[i] - u[i])^2))
  neighbours: k
  vote: 1
