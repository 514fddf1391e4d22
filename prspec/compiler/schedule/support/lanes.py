"""LLVM's vectors, for which Numba has no type. Each function here writes LLVM code."""

from typing import Any

from numba.core import cgutils


def in_each_lane(builder: Any, value: Any, lanes: int) -> Any:
    zeros, first = cgutils.ir.VectorType(value.type, lanes)(None), cgutils.int32_t(0)
    places = cgutils.ir.VectorType(first.type, lanes)(None)
    return builder.shuffle_vector(builder.insert_element(zeros, value, first), zeros, places)


def times_plus(builder: Any, number: Any, vector: Any, addend: Any) -> Any:
    numbers = in_each_lane(builder, number, vector.type.count)
    return builder.fadd(
        builder.fmul(numbers, vector, flags=["contract"]), addend, flags=["contract"]
    )


def masked_call(builder: Any, action: str, vector: Any, count: Any, arguments: Any) -> Any:
    """LLVM's masked load or store, on the first `count` lanes. None stands for the mask."""
    places = cgutils.ir.VectorType(count.type, vector.count)([*range(vector.count)])
    mask = builder.icmp_signed("<", places, in_each_lane(builder, count, vector.count))
    arguments = [mask if argument is None else argument for argument in arguments]
    result = vector if action == "load" else cgutils.ir.VoidType()
    kind = cgutils.ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{action}.v{vector.count}f64.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def load_lanes(builder: Any, pointer: Any, lanes: int, count: Any) -> Any:
    """A vector whose first `count` lanes come from memory. The others are 0."""
    vector = cgutils.ir.VectorType(cgutils.ir.DoubleType(), lanes)
    pointer = builder.bitcast(pointer, vector.as_pointer())
    result = cgutils.alloca_once(builder, vector)
    # Masks are slow on some processors, so a whole vector goes without.
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes)), True) as cases:
        with cases[0]:
            builder.store(builder.load(pointer, align=8), result)
        with cases[1]:
            arguments = pointer, cgutils.int32_t(8), None, vector(None)
            builder.store(masked_call(builder, "load", vector, count, arguments), result)
    return builder.load(result)


def store_lanes(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    """Store the first `count` lanes."""
    pointer = builder.bitcast(pointer, value.type.as_pointer())
    with builder.if_else(
        builder.icmp_signed(">=", count, count.type(value.type.count)), True
    ) as cases:
        with cases[0]:
            builder.store(value, pointer, align=8)
        with cases[1]:
            arguments = value, pointer, cgutils.int32_t(8), None
            masked_call(builder, "store", value.type, count, arguments)


def transposed_lanes(builder: Any, rows: Any) -> Any:
    """Eight vectors of eight. Three perfect shuffles make a transpose."""
    order = cgutils.ir.VectorType(cgutils.int32_t, 8)
    halves = order([0, 8, 1, 9, 2, 10, 3, 11]), order([4, 12, 5, 13, 6, 14, 7, 15])
    for _ in range(3):
        pairs = zip(rows[:4], rows[4:], strict=True)
        rows = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
    return rows
