"""Every op that is bound to Python has a record in the table of ops."""

import dataclasses
import warnings

import pytest

import steppe
from ops import all_ops
from steppe import _C
from support.harness import Case, Trial

# Each public namespace, and the part of the extension that fills it.
SPACES = {
    "steppe": (steppe, _C._functions),
    "Tensor": (steppe.Tensor, _C._methods),
    "functional": (steppe.nn.functional, _C._nn),
    "fft": (steppe.fft, _C._fft),
    "linalg": (steppe.linalg, _C._linalg),
    "special": (steppe.special, _C._special),
}

# What the table cannot judge, by the reason.
EXEMPT = {
    "settings": """get_default_dtype set_default_dtype get_num_threads set_num_threads
        set_flush_denormal is_grad_enabled get_float32_matmul_precision
        set_float32_matmul_precision""",
    "they are the switches of autocast and of anomaly detection": """get_autocast_dtype
        set_autocast_dtype set_autocast_enabled is_anomaly_enabled
        is_anomaly_check_nan_enabled set_anomaly_enabled""",
    "they read a tensor's description, and not its values": """ndimension nelement stride
        promote_types result_type""",
    "they act on the graph, which tests/autograd checks": """backward detach_ register_hook
        register_post_accumulate_grad_hook requires_grad_ retain_grad""",
    "they share memory with NumPy, which tests/io checks": "as_tensor from_numpy numpy",
    "it needs a GPU, and tests/cuda checks it": "cuda",
}


def bindings():
    """For each bound function, the places where it is found. They share its records."""
    found = {}
    for space, (_, module) in SPACES.items():
        for name, item in vars(module).items():
            function = getattr(item, "__wrapped__", item)
            if hasattr(function, "__nb_signature__") and not name.startswith("_"):
                found.setdefault(function, []).append((space, name))
    return list(found.values())


def places_called_by(records):
    """Runs each sample once, and notes the names that it calls."""
    called, by_the_harness = set(), set()
    notes = [by_the_harness]

    def spy(place, function):
        def noting(*args, **kwargs):
            notes[-1].add(place)
            return function(*args, **kwargs)

        return noting

    def watched(call):
        def watching(*args, **kwargs):
            notes.append(called)
            try:
                return call(*args, **kwargs)
            finally:
                notes.pop()

        return watching

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        for places in bindings():
            for space, name in places:
                owner = SPACES[space][0]
                patch.setattr(owner, name, spy((space, name), getattr(owner, name)))
        for record in records:
            op = dataclasses.replace(record, call=watched(record.call))
            for sample in op.samples:
                Trial(Case(op, sample, op.dtypes[0]), steppe).call()
    return called


def without_a_record(records):
    called = places_called_by(records)
    return {places[0] for places in bindings() if called.isdisjoint(places)}


@pytest.fixture(scope="module")
def unrecorded():
    return without_a_record(all_ops())


def exempt_names():
    return {name for names in EXEMPT.values() for name in names.split()}


def test_every_bound_op_has_a_record(unrecorded):
    missing = sorted(f"{space}.{name}" for space, name in unrecorded if name not in exempt_names())
    assert not missing, "add a record to tests/ops for: " + " ".join(missing)


def test_no_exemption_is_stale(unrecorded):
    assert exempt_names() <= {name for _, name in unrecorded}


def test_a_record_that_is_taken_away_is_missed():
    records = [op for op in all_ops() if op.name in ("exp", "exp_", "log")]
    fewer = [op for op in records if op.name != "exp_"]
    assert without_a_record(fewer) - without_a_record(records) == {("steppe", "exp_")}
