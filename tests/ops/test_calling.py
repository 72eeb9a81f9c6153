"""What every bound function takes: `out=`, NumPy's keywords, and pickling. And `finfo`."""

import copy
import pickle

import pytest
import torch

import steppe

both = pytest.mark.parametrize("t", [steppe, torch])


@both
def test_numpy_keywords(t):
    x = t.arange(6.0).view(2, 3)
    assert x.sum(axis=0, keepdims=True).tolist() == [[3, 5, 7]]
    assert t.cat([x, x], axis=1).shape == (2, 6)
    with pytest.raises(TypeError):
        x.sum(dim=0, axis=1)


@both
def test_out_is_written_and_returned(t):
    x, wide, empty = t.arange(3.0), t.zeros(3, 2, dtype=t.float64), t.empty(0)
    column = wide[:, 1]
    assert t.add(x, 1, out=column) is column
    assert t.mul(x, x, out=empty) is empty
    assert (wide.tolist(), empty.tolist()) == ([[0, 1], [0, 2], [0, 3]], [0, 1, 4])
    assert t.neg(x, out=None).tolist() == t.neg(x, out=x).tolist() == [0, -1, -2]
    values, indices = t.empty(3, dtype=t.float64), t.empty(3, dtype=t.int64)
    assert t.max(wide, 1, out=(values, indices)).indices is indices
    assert (values.tolist(), indices.tolist()) == ([1, 2, 3], [1, 1, 1])


@pytest.mark.parametrize(
    ("x", "out", "error"),
    [
        (steppe.ones(2), steppe.zeros(2, dtype=steppe.int64), RuntimeError),
        (steppe.ones(2), steppe.zeros(3), RuntimeError),
        (steppe.ones(2), steppe.zeros(1).expand(2), RuntimeError),
        (steppe.ones(2, requires_grad=True), steppe.zeros(2), RuntimeError),
        (steppe.ones(2), [0, 0], TypeError),
    ],
)
def test_a_bad_out_is_refused_and_left_alone(x, out, error):
    with pytest.raises(error):
        steppe.exp(x, out=out)
    assert not any(out)


@pytest.mark.parametrize("function", [steppe.relu, steppe.nn.functional.cross_entropy])
def test_a_function_pickles_by_name_and_does_not_bind(function):
    assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
    assert type("Holder", (), {"act": function})().act is function
    assert function.__name__ in function.__doc__


def test_inference_mode():
    x = steppe.ones(1, requires_grad=True)
    with steppe.inference_mode():
        assert not (x * 2).requires_grad
    for decorate in (steppe.inference_mode, steppe.inference_mode()):
        assert not decorate(steppe.exp)(x).requires_grad
    assert steppe.inference_mode(False)(steppe.exp)(x).requires_grad


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_finfo(name):
    ours, theirs = (t.finfo(getattr(t, name)) for t in (steppe, torch))
    assert vars(ours) == {field: getattr(theirs, field) for field in vars(ours)}


@pytest.mark.parametrize("name", ["uint8", "int8", "int16", "int32", "int64"])
def test_iinfo(name):
    ours, theirs = (t.iinfo(getattr(t, name)) for t in (steppe, torch))
    assert vars(ours) == {field: getattr(theirs, field) for field in vars(ours)}
