"""Recurrent layers and cells. test_recurrent.py has the sizes that take several panels."""

from ops import Op, function, normal, uniform

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def weight(*shape):
    return uniform(*shape, low=-0.6, high=0.6)


def state(name, *leading, size, projected=0):
    hidden = normal(*leading, projected or size)
    return [hidden, normal(*leading, size)] if name == "lstm" else hidden


def weights(name, features, size, layers=1, directions=1, bias=True, projected=0):
    width, found = GATES[name] * size, []
    for layer in range(layers):
        columns = directions * (projected or size) if layer else features
        own = [weight(width, columns), weight(width, projected or size)]
        own += [weight(width)] * (2 * bias) + [weight(projected, size)] * bool(projected)
        found += own * directions
    return found


def padded(name, steps=5, layers=1, directions=1, bias=True, projected=0, batch_first=False):
    return (
        normal(2, steps, 3) if batch_first else normal(steps, 2, 3),
        state(name, layers * directions, 2, size=3, projected=projected),
        weights(name, 3, 3, layers, directions, bias, projected),
        *(bias, layers, 0.0, True, directions == 2, batch_first),
    )


def layers_of(name):
    plain = padded(name)
    return Op(
        name,
        function(name),
        [
            plain,
            padded(name, steps=2, layers=2, directions=2, bias=False, batch_first=True),
            *([padded(name, steps=4, directions=2, projected=2)] if name == "lstm" else []),
        ],
        errors=[] if name == "lstm" else [(normal(5, 2, 4), *plain[1:])],
        # Sizes are tied across the list of weights, and PyTorch's kernels do not check them.
        skip={"degenerate"},
    )


def packed_layers_of(name):
    def call(t, data, hx, params):
        sizes = t.tensor([3, 3, 2, 1])
        return getattr(t, name)(data, sizes, hx, params, True, 1, 0.0, True, True)

    only = normal(9, 2), state(name, 2, 3, size=2), weights(name, 2, 2, directions=2)
    return Op(f"{name}.packed", call, [only], skip={"degenerate"})


def cell_of(name):
    given = normal(2, 4), state(name, 2, size=3), *weights(name, 4, 3)
    return Op(
        f"{name}_cell",
        function(f"{name}_cell"),
        [given, given[:4]],
        errors=[(normal(2, 5), *given[1:]), (normal(3, 4), *given[1:])],
        # PyTorch's GRU cell follows the layout of its state.
        skip={"degenerate", "strides"} if name == "gru" else {"degenerate"},
    )


OPS = [make(name) for name in GATES for make in (layers_of, packed_layers_of, cell_of)]
