name: kesler
description: A linear machine, trained by the perceptron rule through Kesler's construction.
extends: perceptron
multiclass: kesler
