"""Ops on complex tensors, which these records make from real inputs and take apart again."""

from ops import WIDE_FLOATS, Op, function, method, normal, positive


def on_pairs(name, call, samples, **options):
    """Each two inputs are the parts of one argument."""

    def run(t, *parts):
        parts = [part * 1 for part in parts]  # which resolves a lazy negation in PyTorch's gradient
        result = call(t, *map(t.complex, parts[::2], parts[1::2])).resolve_conj().resolve_neg()
        return (result.real, result.imag) if result.is_complex() else result

    # PyTorch's conjugates and parts are views, and the gradients have their strides.
    return Op(f"complex {name}", run, samples, WIDE_FLOATS, skip=["strides"], **options)


def flags(t, z):
    assert not z.is_conj() and not z.is_neg()
    return z.isreal()


ONE = [(normal(3, 37), normal(3, 37))]
TWO = [(normal(3, 37),) * 4, (normal(3, 37), normal(3, 37), normal(37), normal(37))]
UNARY = "abs angle sgn conj conj_physical adjoint real imag exp sqrt reciprocal sin"

OPS = [
    *(on_pairs(name, function(name), ONE) for name in UNARY.split()),
    *(on_pairs(name, function(name), TWO) for name in ("add", "mul", "div")),
    on_pairs("conj_physical_", method("conj_physical_"), ONE),
    on_pairs("flags", flags, ONE),
    on_pairs("sum", lambda t, z: z.sum(-1), ONE),
    on_pairs("cdouble", lambda t, z: z.cdouble().to(z.dtype), ONE),
    on_pairs("cfloat", lambda t, z: z.cfloat() != 0, ONE),
    on_pairs("matmul", function("matmul"), [(normal(5, 19),) * 2 + (normal(19, 7),) * 2]),
    on_pairs("vdot", function("vdot"), [(normal(37),) * 4]),
    Op(
        "polar",
        lambda t, size, angle: t.view_as_real(t.polar(size, angle)).unbind(-1),
        [(positive(3, 37), normal(3, 37))],
        WIDE_FLOATS,
        skip=["strides"],
    ),
    Op(
        "view_as_complex",
        lambda t, x: t.view_as_complex(x.clone(memory_format=t.contiguous_format)).imag,
        [normal(3, 37, 2)],
        WIDE_FLOATS,
        errors=[normal(3, 4)],
        skip=["strides"],
    ),
    Op("angle", function("angle"), [normal(3, 37)]),
]
