"""A refused argument, and a name that is left out, get an error that says which."""

import re

import numpy as np
import pytest

import steppe
from steppe import _C, special
from steppe.nn import functional

X = steppe.ones(2, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: steppe.exp([1.0]),
            "exp: expected argument 'input' to be Tensor, but got a list of float",
        ),
        (
            lambda: X.mm(np.ones(3)),
            "mm: expected argument 'mat2' to be Tensor, but got numpy.ndarray",
        ),
        (lambda: X.cumsum(dim=1.5), "cumsum: expected argument 'dim' to be int, but got float"),
        (lambda: X.select(0, 2**70), "'index' to be int, but got an int that does not fit 64 bits"),
        (lambda: X.view(2, "3"), "view: expected argument 'size'"),
        (lambda: X.sum(0, dtype="float32"), "sum: expected argument 'dtype' to be dtype or None"),
        (lambda: X.round(decimals=0.5), "round: expected argument 'decimals' to be int"),
        (lambda: X.add(X, beta=2), "add: has no argument 'beta'"),
        (lambda: X.unsqueeze(0, dim=0), "unsqueeze: got argument 'dim' twice"),
        (lambda: steppe.gather(X, 0), "gather: missing argument 'index'"),
        (lambda: steppe.addmm(X, X, X, 2), "but got 4. Give 'beta' by name"),
        (
            lambda: functional.linear(X, None),
            "linear: expected argument 'weight' to be Tensor, but got None",
        ),
        (
            lambda: steppe.cat([X, 1]),
            "'tensors' to be Sequence[Tensor], but got a list of Tensor, int",
        ),
        (lambda: steppe.ones(2, layout="coo"), "ones: expected layout to be steppe.strided"),
    ],
)
def test_the_error_names_the_op_and_the_argument(call, message):
    with pytest.raises(TypeError, match=re.escape(message)):
        call()


def test_every_bound_function_explains_an_unknown_keyword():
    for space in (_C._functions, _C._nn, _C._linalg, _C._special, steppe.Tensor):
        for name, function in vars(space).items():
            signatures = getattr(getattr(function, "__wrapped__", None), "__nb_signature__", ())
            if signatures and not any("**" in each[0] for each in signatures):
                with pytest.raises(TypeError, match="has no argument 'unheard_of'"):
                    function(unheard_of=name)


def test_an_error_from_a_callback_is_kept():
    def hook(_):
        raise TypeError("from the hook")

    x = steppe.ones((), requires_grad=True)
    x.register_hook(hook)
    with pytest.raises(TypeError, match=r"^from the hook$"):
        (x * 2).backward()


@pytest.mark.parametrize(
    ("owner", "name", "advice"),
    [
        (steppe, "as_strided_scatter", "low-level"),
        (steppe, "unsafe_split", "Use `split`"),
        (steppe, "native_layer_norm", "nn.functional.layer_norm"),
        (steppe, "sparse_csr_tensor", "dense"),
        (steppe, "hspmm", "dense"),
        (steppe, "quantize_per_tensor", "no quantised"),
        (special, "legendre_polynomial_p", "scipy.special"),
        (X, "to_sparse_csr", "dense"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_name_that_is_left_out_says_what_to_use(owner, name, advice):
    assert not hasattr(owner, name)
    with pytest.raises(AttributeError, match=f"'{name}'.*{re.escape(advice)}"):
        getattr(owner, name)


@pytest.mark.parametrize("ends", [[-1, 4], [3, 2], [2, 5]])
def test_groups_stay_in_order_and_in_range(ends):
    offs = steppe.tensor(ends, dtype=steppe.int32)
    with pytest.raises(RuntimeError, match="expected offs to rise"):
        steppe.nn.functional.grouped_mm(steppe.ones(4, 2), steppe.ones(2, 2, 3), offs=offs)


def test_rows_after_the_last_group_are_zero():
    offs = steppe.tensor([1, 2], dtype=steppe.int32)
    result = steppe.nn.functional.grouped_mm(steppe.ones(3, 2), steppe.ones(2, 2, 1), offs=offs)
    assert result.tolist() == [[2], [2], [0]]
