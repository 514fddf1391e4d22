"""The variables that several schedules share. `kernels.interface` describes the parameters."""

from prspec.compiler.ir.tree import Group, Variable

X, x, y = Variable("X", "feature", 2), Variable("x", "feature", 1), Variable("y", rank=1)
values = Variable("values", "feature", 1)
columns, offsets = Variable("columns", "integer", 1), Variable("offsets", "integer", 1)
sparse_X = Group((values, columns, offsets), "X")
#: A block's rows of x or y, as one matrix.
blocks = {name: Variable(f"{name}_block", rank=2) for name in ("x", "y")}

target, sample_weight = Variable("target", rank=1), Variable("sample_weight", rank=1)
rows, sizes = Variable("rows", "integer", 1), Variable("sizes", "integer", 1)
weights, gradient = Variable("weights", rank=1), Variable("gradient", rank=1)
constants, state = Variable("constants", rank=1), Variable("state", rank=2)
out, scale, seen = Variable("out", rank=2), Variable("scale"), Variable("seen")

d, block = Variable("d", "integer"), Variable("block", "integer")
#: A sample's place in `rows` and its row of X; a block's first place, and its length.
position, row = Variable("position", "integer"), Variable("row", "integer")
first, count = Variable("first", "integer"), Variable("count", "integer")
start, stop = Variable("start", "integer"), Variable("stop", "integer")
stored, ahead = Variable("stored", "integer"), Variable("ahead", "integer")
best, candidate = Variable("best"), Variable("candidate")

cost, new = Variable("cost"), Variable("new")
#: The bits of a size, which are ordered as it is. A maximum of floats would not be vectorised.
largest = Variable("largest", "integer")
changed, updates = Variable("changed", "boolean"), Variable("updates", "integer")
