"""All that prspec takes from Numba's private API, most of it to write LLVM code.

Importing this fails if Numba lacks something that it assumes, and `plain` is then used instead.
"""

import gc
import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import Any

from numba import typeof, types
from numba.core import callconv, cgutils, codegen, compiler_lock, datamodel, dispatcher
from numba.extending import intrinsic

ASSUMED = (
    *(cgutils.alloca_once, cgutils.alloca_once_value, cgutils.for_range, cgutils.ir),
    cgutils.for_range_slice,
    *(cgutils.get_or_insert_function, cgutils.pack_array, cgutils.unpack_tuple),
    *(cgutils.int32_t, cgutils.intp_t, cgutils.voidptr_t, cgutils._StructProxy._getvalue),
    *map(datamodel.default_manager[types.float64[:]].get_field_position, ("data", "meminfo")),
    *(callconv.CPUCallConv.call_function, callconv.CPUCallConv.get_function_type),
    *(callconv.CPUCallConv.return_status_propagate, codegen.JITCodeLibrary.get_pointer_to_function),
    codegen.JITCPUCodegen.magic_tuple,
    compiler_lock.global_compiler_lock,
    *(dispatcher.Dispatcher.compile, dispatcher.Dispatcher.stats),
)

#: A tile's rows, and a panel's: the tile stays in registers, and the panel in the nearest cache.
TILE_HEIGHT, LOW_TILE, PANEL_DEPTH = 6, 4, 128
#: A wait of this many spins is longer than any stage of a team whose members all have a core.
_LONG_WAIT = 200_000


@contextmanager
def _uncollected() -> Iterator[None]:
    """Compiling makes so many objects that looking for garbage would take a fifth of its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def guard_cache(function: Any, lock: Callable[[], AbstractContextManager[Any]]) -> None:
    """Numba's cache is neither safe across processes nor proof against a truncated file."""
    unguarded = function.compile

    @wraps(unguarded)
    def compile_signature(signature: Any) -> Any:
        # Numba's lock comes first, as it does when a caller compiles this, or threads deadlock.
        with compiler_lock.global_compiler_lock, lock(), _uncollected():
            try:
                return unguarded(signature)
            except Exception:
                stale = [*Path(function.stats.cache_path).glob(f"*.{function.__name__}-*.nb[ic]")]
                if not stale:
                    raise
                for file in stale:
                    file.unlink(missing_ok=True)
                return unguarded(signature)

    function.compile = compile_signature


def entry_point(function: Any, result: Any, *arguments: Any) -> int:
    """What `call_at` needs to call a kernel with such arguments, and for such a result.

    A direct call would compile the kernel once more, as a part of its caller.
    """
    function.compile(signature := tuple(map(typeof, arguments)))
    compiled = function.overloads[signature]
    if types.unliteral(compiled.signature.return_type) != typeof(result):
        raise TypeError(f"`{function.__name__}` must return {typeof(result)}")
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_at(typing_context: Any, address: Any, result: Any, arguments: Any) -> Any:
    """Call an `entry_point`. The result and the arguments must have the types given to that."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, tuple(arguments)
        kind = convention.get_function_type(result, kinds)
        function = builder.inttoptr(values[0], kind.as_pointer())
        passed = cgutils.unpack_tuple(builder, values[2])
        status, value = convention.call_function(builder, function, result, kinds, passed)
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return value

    return result(address, result, arguments), build


@intrinsic
def borrowed(typing_context: Any, array: Any) -> Any:
    """An argument without its reference count, which would cost 10 ns for each view of a row."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(array, types.Array):
            context.nrt.incref(builder, array, arguments[0])
            return arguments[0]
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), build


def pointer_into(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """LLVM code for a pointer into the first argument, at the offset that the second gives."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def start_loading(builder: Any, pointer: Any, level: int = 1) -> None:
    """LLVM code for a prefetch into that level of the cache."""
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    hints = [address, *map(cgutils.int32_t, (0, 4 - level, 1))]
    kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [hint.type for hint in hints])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), hints)


def prefetcher(level: int) -> Any:
    def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
        """Start loading the element at this offset into the cache. Any offset is safe."""

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            start_loading(builder, pointer_into(context, builder, signature, arguments), level)

        return types.void(array, types.intp), build

    return intrinsic(prefetch)


prefetch, prefetch_to_l2 = prefetcher(1), prefetcher(2)


@intrinsic
def observe(typing_context: Any, counters: Any, place: Any) -> Any:
    """Read a counter, and all that was written before it was raised."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = pointer_into(context, builder, signature, arguments)
        return builder.load_atomic(counter, "acquire", 8)

    return types.int64(counters, types.intp), build


@intrinsic
def advance(typing_context: Any, counters: Any, place: Any, value: Any) -> Any:
    """Raise a counter to `value` atomically. Returns what it was."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = pointer_into(context, builder, signature, arguments)
        return builder.atomic_rmw("max", counter, arguments[2], "acq_rel")

    return types.int64(counters, types.intp, types.int64), build


@intrinsic
def give_way(typing_context: Any, spins: Any) -> Any:
    """After a long wait, let the core go: the thread that we wait for may need it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = "SwitchToThread" if "windows" in builder.module.triple else "sched_yield"
        kind = cgutils.ir.FunctionType(cgutils.int32_t, [])
        with builder.if_then(builder.icmp_signed(">", arguments[0], cgutils.intp_t(_LONG_WAIT))):
            builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])
        return builder.add(arguments[0], cgutils.intp_t(1))

    return types.intp(types.intp), build


def in_each_lane(builder: Any, value: Any, lanes: int) -> Any:
    zeros, first = cgutils.ir.VectorType(value.type, lanes)(None), cgutils.int32_t(0)
    places = cgutils.ir.VectorType(first.type, lanes)(None)
    return builder.shuffle_vector(builder.insert_element(zeros, value, first), zeros, places)


def times_plus(builder: Any, number: Any, vector: Any, addend: Any) -> Any:
    numbers = in_each_lane(builder, number, vector.type.count)
    return builder.fadd(
        builder.fmul(numbers, vector, flags=["contract"]), addend, flags=["contract"]
    )


def bytes_of(kind: Any) -> int:
    return 4 if isinstance(kind, cgutils.ir.FloatType) else 8


def masked_call(builder: Any, action: str, vector: Any, count: Any, arguments: Any) -> Any:
    """LLVM's masked load or store, on the first `count` lanes. None stands for the mask."""
    places = cgutils.ir.VectorType(count.type, vector.count)([*range(vector.count)])
    mask = builder.icmp_signed("<", places, in_each_lane(builder, count, vector.count))
    arguments = [mask if argument is None else argument for argument in arguments]
    result = vector if action == "load" else cgutils.ir.VoidType()
    kind = cgutils.ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{action}.v{vector.count}f{8 * bytes_of(vector.element)}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def load_lanes(builder: Any, pointer: Any, lanes: int, count: Any) -> Any:
    """A vector whose first `count` lanes come from memory. The others are 0."""
    vector = cgutils.ir.VectorType(pointer.type.pointee, lanes)
    pointer = builder.bitcast(pointer, vector.as_pointer())
    result = cgutils.alloca_once(builder, vector)
    # Masks are slow on some processors, so a whole vector goes without.
    with builder.if_else(builder.icmp_signed(">=", count, count.type(lanes)), True) as cases:
        with cases[0]:
            builder.store(builder.load(pointer, align=4), result)
        with cases[1]:
            arguments = pointer, cgutils.int32_t(4), None, vector(None)
            builder.store(masked_call(builder, "load", vector, count, arguments), result)
    return builder.load(result)


def store_lanes(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    """Store the first `count` lanes."""
    pointer = builder.bitcast(pointer, value.type.as_pointer())
    with builder.if_else(
        builder.icmp_signed(">=", count, count.type(value.type.count)), True
    ) as cases:
        with cases[0]:
            builder.store(value, pointer, align=4)
        with cases[1]:
            arguments = value, pointer, cgutils.int32_t(4), None
            masked_call(builder, "store", value.type, count, arguments)


def transposed_lanes(builder: Any, rows: Any) -> Any:
    """Eight vectors of eight. Three perfect shuffles make a transpose."""
    order = cgutils.ir.VectorType(cgutils.int32_t, 8)
    halves = order([0, 8, 1, 9, 2, 10, 3, 11]), order([4, 12, 5, 13, 6, 14, 7, 15])
    for _ in range(3):
        pairs = zip(rows[:4], rows[4:], strict=True)
        rows = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
    return rows


def has_wide_registers(context: Any) -> bool:
    """Of the processor that Numba compiles and caches for, which need not be this one."""
    return "+avx512f" in context.codegen().magic_tuple()[2]


def product_tiles(context: Any) -> tuple[int, tuple[int, ...]]:
    """A height, and widths in float64. Any multiples of 8 will do; these fill the registers."""
    return TILE_HEIGHT, (8, 16, 32) if has_wide_registers(context) else (8,)


def triangle_tiles(context: Any) -> tuple[int, tuple[int, ...]]:
    """The same for a triangle, where a height that divides 8 wastes less along the diagonal."""
    return (8, (8, 16, 24)) if has_wide_registers(context) else (4, (8,))


def listed_tiles(context: Any) -> tuple[int, tuple[int, ...]]:
    """The same for a contraction, whose height is often a count of filters."""
    return (8, (8, 16)) if has_wide_registers(context) else (6, (8,))


def low_tiles(context: Any) -> tuple[int, tuple[int, ...]]:
    """For the rows that those leave over."""
    return LOW_TILE, listed_tiles(context)[1]


def dot_tile(context: Any) -> tuple[int, int, int]:
    """The height and width of a tile of dot products, and the bytes of its vectors."""
    return (4, 5, 64) if has_wide_registers(context) else (4, 3, 32)


def whole_numbers(builder: Any, *values: int) -> Any:
    return cgutils.pack_array(builder, [*map(cgutils.intp_t, values)])


@intrinsic
def largest_triangle_tile(typing_context: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        height, widths = triangle_tiles(context)
        return whole_numbers(builder, height, widths[-1])

    return types.UniTuple(types.intp, 2)(), build


@intrinsic
def largest_listed_tile(typing_context: Any, like: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        height, widths = listed_tiles(context)
        return whole_numbers(builder, height, widths[-1] * 64 // like.dtype.bitwidth)

    return types.UniTuple(types.intp, 2)(like), build


@intrinsic
def dot_tile_shape(typing_context: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return whole_numbers(builder, *dot_tile(context)[:2])

    return types.UniTuple(types.intp, 2)(), build


def listed_row(builder: Any, matrix: Any, row: Any) -> Any:
    """LLVM code for a matrix's row. A matrix may have a table of its rows, with a stride."""
    row = cgutils.intp_t(row) if isinstance(row, int) else row
    if len(parts := cgutils.unpack_tuple(builder, matrix)) == 3:
        return row
    address = builder.add(parts[3], builder.mul(row, parts[4]))
    entry = builder.inttoptr(address, cgutils.int32_t.as_pointer())
    return builder.sext(builder.load(entry), row.type)


def pointer_to(builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    """LLVM code for a pointer into a matrix, which is (address, bytes down, bytes across)."""
    address, *strides = cgutils.unpack_tuple(builder, matrix)[:3]
    for count, stride in zip((row, column), strides, strict=True):
        count = stride.type(count) if isinstance(count, int) else count
        address = builder.add(address, builder.mul(count, stride))
    return builder.inttoptr(address, kind.as_pointer())


@intrinsic
def new_panel(typing_context: Any, like: Any) -> Any:
    """A matrix of such numbers on the caller's stack, as wide as a tile."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, whole = product_tiles(context)[1][-1], cgutils.intp_t
        room = cgutils.alloca_once(builder, cgutils.ir.DoubleType(), PANEL_DEPTH * wide)
        room.align = 64
        matrix = builder.ptrtoint(room, whole), whole(8 * wide), whole(like.bitwidth // 8)
        return cgutils.pack_array(builder, matrix)

    return types.UniTuple(types.intp, 3)(like), build


@intrinsic
def copy_square(
    typing_context: Any, like: Any, target: Any, source: Any, shape: Any, flipped: Any
) -> Any:
    """Fill 8 by 8 elements with a corner of `source` of at most that `shape`, or its transpose."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        height, width = cgutils.unpack_tuple(builder, arguments[3])
        whole, rows, at = width.type, [], partial(pointer_to, builder, arguments[0].type)
        for row in map(whole, range(8)):
            count = builder.select(builder.icmp_signed("<", row, height), width, whole(0))
            rows.append(load_lanes(builder, at(arguments[2], row, 0), 8, count))

        def store(rows: Any) -> None:
            for row, value in enumerate(rows):
                store_lanes(builder, at(arguments[1], row, 0), value, whole(8))

        with builder.if_else(arguments[4]) as cases:
            with cases[0]:
                store(transposed_lanes(builder, rows))
            with cases[1]:
                store(rows)

    return types.void(like, target, source, shape, types.boolean), build


@intrinsic
def add_dot_tile(typing_context: Any, out: Any, A: Any, B: Any, shape: Any) -> Any:
    """Add to a corner of `out` the dot products of rows. A and B hold the rows' addresses."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        result = context.make_array(out)(context, builder, arguments[0])
        tall, wide, length = dot_tile(context)
        height, width = cgutils.unpack_tuple(builder, result.shape)
        depth, count = cgutils.unpack_tuple(builder, arguments[3])
        kind, whole = context.get_value_type(out.dtype), count.type
        vector = cgutils.ir.VectorType(kind, length // bytes_of(kind))
        inside = [
            [builder.icmp_signed("<", whole(k), side) for k in range(n)]
            for side, n in ((height, tall), (width, wide))
        ]
        sums = [
            [cgutils.alloca_once_value(builder, vector(None)) for _ in range(wide)]
            for _ in range(tall)
        ]
        filled = builder.and_(count, whole(-vector.count))

        def add_products(step: Any, left: Any, masked: bool) -> None:
            def load(matrix: Any, place: int) -> Any:
                row = builder.load(pointer_to(builder, kind.as_pointer(), matrix, step, place))
                pointer = builder.bitcast(builder.gep(row, [left]), vector.as_pointer())
                if not masked:
                    return builder.load(pointer, align=4)
                given = pointer, cgutils.int32_t(4), None, vector(None)
                return masked_call(builder, "load", vector, builder.sub(count, left), given)

            lines = [load(arguments[2], place) for place in range(wide)]
            for place, totals in enumerate(sums):
                own = load(arguments[1], place)
                for line, total in zip(lines, totals, strict=True):
                    product = builder.fmul(own, line, flags=["contract"])
                    added = builder.fadd(product, builder.load(total), flags=["contract"])
                    builder.store(added, total)

        with (
            cgutils.for_range(builder, depth) as step,
            cgutils.for_range_slice(builder, whole(0), filled, whole(vector.count)) as (left, _),
        ):
            add_products(step.index, left, masked=False)
        with (
            builder.if_then(builder.icmp_signed("<", filled, count)),
            cgutils.for_range(builder, depth) as step,
        ):
            add_products(step.index, filled, masked=True)
        strides = cgutils.unpack_tuple(builder, result.strides)
        matrix = cgutils.pack_array(builder, [builder.ptrtoint(result.data, whole), *strides])
        name, form = (
            f"llvm.vector.reduce.fadd.v{vector.count}f{8 * bytes_of(kind)}",
            cgutils.ir.FunctionType(kind, [kind, vector]),
        )
        add_up = cgutils.get_or_insert_function(builder.module, form, name)
        for row, column in itertools.product(range(tall), range(wide)):
            with builder.if_then(builder.and_(inside[0][row], inside[1][column]), True):
                pointer = pointer_to(builder, kind, matrix, row, column)
                given = builder.load(pointer), builder.load(sums[row][column])
                builder.store(builder.call(add_up, given, fastmath=("reassoc",)), pointer)

    return types.void(out, A, B, shape), build


def write_tile(builder: Any, tall: int, lanes: int, arguments: Any, *, fetches: bool) -> None:
    """LLVM code for one tile of a product, of at most that height and width."""
    out, A, B, shape, factors = arguments
    height, width, depth = cgutils.unpack_tuple(builder, shape)
    keep, factor = cgutils.unpack_tuple(builder, factors)
    whole, at, line_length = (
        width.type,
        partial(pointer_to, builder, keep.type),
        64 // bytes_of(keep.type),
    )
    # A row is held in vectors whose lengths are powers of 2: LLVM handles others badly.
    parts = {0: lanes} if lanes.bit_count() == 1 else {0: lanes - 8, lanes - 8: 8}
    # Rows past the edge repeat the first one, and are not stored.
    inside = [builder.icmp_signed("<", whole(row), height) for row in range(tall)]
    rows = [builder.select(flag, whole(row), whole(0)) for row, flag in enumerate(inside)]
    zeros = {left: cgutils.ir.VectorType(keep.type, count)(None) for left, count in parts.items()}
    sums = [{left: cgutils.alloca_once_value(builder, zeros[left]) for left in parts} for _ in rows]
    # The result, and the next tile's rows of A, may lie in another core's cache.
    for row in rows if fetches else ():
        for column in range(0, lanes, line_length):
            start_loading(builder, at(out, row, column))
    with cgutils.for_range(builder, depth) as step:
        if fetches and lanes > 8:
            later = builder.add(builder.and_(step.index, whole(7)), whole(tall))
            start_loading(builder, at(A, later, step.index))
        source = listed_row(builder, B, step.index)
        with builder.if_then(builder.icmp_signed(">=", source, whole(0)), True):
            line = {
                left: load_lanes(builder, at(B, source, left), count, whole(count))
                for left, count in parts.items()
            }
            for row, totals in zip(rows, sums, strict=True):
                number = builder.load(at(A, row, step.index))
                for left, total in totals.items():
                    builder.store(
                        times_plus(builder, number, line[left], builder.load(total)), total
                    )
    # What is not kept is not read either: it may be NaN.
    overwrites = builder.fcmp_ordered("==", keep, keep.type(0))
    for row, totals in enumerate(sums):
        target = listed_row(builder, out, rows[row])
        with builder.if_then(
            builder.and_(inside[row], builder.icmp_signed(">=", target, whole(0))), True
        ):
            for left, total in totals.items():
                pointer, rest = at(out, target, left), builder.sub(width, whole(left))
                kept = builder.select(overwrites, whole(0), rest)
                old = load_lanes(builder, pointer, parts[left], kept)
                old = builder.fmul(in_each_lane(builder, keep, parts[left]), old)
                new = times_plus(builder, factor, builder.load(total), old)
                store_lanes(builder, pointer, new, rest)


def tile_multiplier(tiles: Callable[[Any], tuple[int, tuple[int, ...]]], *, fetches: bool) -> Any:
    def multiply(typing_context: Any, out: Any, A: Any, B: Any, shape: Any, factors: Any) -> Any:
        """out = keep·out + factor·A·B in the narrowest tile that will do. B must be that wide."""

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            width, (height, widths) = builder.extract_value(arguments[3], 1), tiles(context)
            widths = tuple(lanes * 64 // factors.dtype.bitwidth for lanes in widths)
            for narrower, lanes in zip((0, *widths), widths, strict=False):
                needed = builder.icmp_signed(">", width, width.type(narrower))
                enough = builder.icmp_signed("<=", width, width.type(lanes))
                with builder.if_then(builder.and_(needed, enough)):
                    write_tile(builder, height, lanes, arguments, fetches=fetches)

        return types.void(out, A, B, shape, factors), build

    return intrinsic(multiply)


multiply_tile = tile_multiplier(product_tiles, fetches=True)
multiply_triangle_tile = tile_multiplier(triangle_tiles, fetches=False)
multiply_listed_tile = tile_multiplier(listed_tiles, fetches=False)
multiply_low_tile = tile_multiplier(low_tiles, fetches=False)
