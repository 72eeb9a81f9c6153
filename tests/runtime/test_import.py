"""`import steppe` leaves the modules that are slow to import until they are needed."""

import subprocess
import sys

import pytest

SLOW = """numpy torch inspect dataclasses ast pickle logging pathlib importlib.metadata subprocess
multiprocessing steppe.distributions steppe.doctor steppe.serialization steppe.utils.data
steppe._compile.guards""".split()


def printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_importing_and_training_load_no_slow_module():
    loaded = printed_by("""
import sys, typing
class Pair(typing.NamedTuple):  # from Python 3.14 on, any such class loads ast
    first: int
before = set(sys.modules)
import steppe
layer = steppe.nn.Linear(2, 2)
loss = (layer(steppe.tensor([[1, 2.0]])) * 2)[0, [1]].sum()
loss.backward()
steppe.optim.AdamW(layer.parameters()).step()
repr(loss), loss == None
print(*set(sys.modules) - before)
""")
    assert "steppe._C" in loaded
    assert [name for name in SLOW if name in loaded] == []


@pytest.mark.parametrize(
    "code",
    [
        "y = x.numpy() * 2",
        "import numpy as np; y = x * np.float32(2)",
        "import numpy as np; y = x + np.ones(1)",
        "import numpy as np; y = np.ones(1) + x",
    ],
)
def test_numpy_may_be_imported_after_steppe_has_looked_for_it(code):
    program = f"import steppe; x = steppe.tensor([1.0]); x == None; {code}; print(y.tolist())"
    assert printed_by(program) == ["[2.0]"]


def test_names_that_load_on_first_use_are_listed_and_found():
    names = "load spmm vmap permute_copy FloatStorage Storage is_storage from_file linalg".split()
    missing = printed_by(f"""
import steppe
assert not {{*{names}}} & vars(steppe).keys() and {{*{names}}} <= {{*dir(steppe)}}
assert steppe.spmm is steppe.sparse.mm and steppe.Storage is steppe.FloatStorage
absent = ["_foreach_nothing", "nothing_copy", "NothingStorage", ".+_copy"]
print(*(name for name in [*dir(steppe), "_foreach_copy_", *absent] if not hasattr(steppe, name)))
""")
    assert missing == ["_foreach_nothing", "nothing_copy", "NothingStorage", ".+_copy"]


def test_a_missing_or_lazy_name_does_not_keep_the_callers_tensors_alive():
    held = printed_by("""
import gc, io, weakref, steppe
gc.disable()
def holds(code):
    def caller():
        x = steppe.ones(2)
        eval(code)
        return weakref.ref(x)
    return caller()() is not None
missing = [f"hasattr(steppe{part},'nothing')" for part in ("", ".nn", ".cuda", ".Tensor")]
lazy = ["steppe.fx", "steppe.FloatStorage", "steppe.save(x,io.BytesIO())", "steppe.nn.Linear(1,1)"]
lazy += ["next(iter(steppe.utils.data.DataLoader([x])))", "steppe.compile(abs)(x)"]
print(*filter(holds, missing + lazy))
""")
    assert held == []
