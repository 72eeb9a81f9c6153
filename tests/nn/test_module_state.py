"""State dicts with all their overrides and hooks, and modules that a release pickled."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch

import steppe
from steppe import nn
from support.comparing import like_pytorch, raised


def reloaded(t, value, writer=None, **options):
    file = io.BytesIO()
    (writer or t).save(value, file)
    file.seek(0)
    return t.load(file, **options)


def plain(state):
    return {key: x.tolist() if hasattr(x, "tolist") else x for key, x in state.items()}


@like_pytorch
def test_extra_state(t):
    class Counter(t.nn.Module):
        seen = 0

        def get_extra_state(self):
            return {"seen": self.seen}

        def set_extra_state(self, state):
            self.seen = state["seen"]

    old, new = (t.nn.Sequential(t.nn.Sequential(Counter())) for _ in range(2))
    old[0][0].seen = 7
    state = reloaded(t, old.state_dict())
    others = t.nn.Sequential(t.nn.Sequential(t.nn.Tanh()))
    return [
        plain(state),
        repr(new.load_state_dict(state)),
        new[0][0].seen,
        repr(new.load_state_dict({}, strict=False)),
        repr(others.load_state_dict(state, strict=False)),
        raised(others.get_extra_state),
    ]


@like_pytorch
def test_overrides_and_hooks_in_their_order(t):
    log = []

    class Layer(t.nn.PReLU):
        _version = 5

        def state_dict(self, **options):
            log.append(("state_dict", options["prefix"], options["keep_vars"]))
            return super().state_dict(**options)

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "doubled"] = destination.pop(prefix + "weight") * 2

        def _load_from_state_dict(self, state, prefix, metadata, strict, *faults):
            log.append(("load", list(state), prefix, dict(metadata), strict, copy.deepcopy(faults)))
            state[prefix + "weight"] = state.pop(prefix + "doubled") / 4
            super()._load_from_state_dict(state, prefix, metadata, strict, *faults)

    def note(label):
        return lambda *args: log.append((label, [x for x in args if type(x) is str], len(args)))

    model = t.nn.ModuleDict({"a": Layer(), "ab": t.nn.Sequential(Layer())})
    for module in model.modules():
        module.register_state_dict_pre_hook(note("before saving"))
        module.register_state_dict_post_hook(note("after saving"))
        module.register_load_state_dict_pre_hook(note("before loading"))
        module._register_load_state_dict_pre_hook(note("without the module"))
        module.register_load_state_dict_post_hook(note("after loading"))
    state = reloaded(t, model.state_dict())
    for assign in (False, True):
        log.append(repr(model.load_state_dict(state, assign=assign)))
    return log, plain(state), state._metadata["a"]["version"], model["a"].weight.tolist()


@like_pytorch
def test_hooks_that_change_the_outcome(t):
    def refuse(module, state, prefix, metadata, strict, missing, unexpected, errors):
        errors.append("refused")

    model = t.nn.Sequential(t.nn.PReLU())
    model[0].register_load_state_dict_post_hook(lambda _, keys: keys.missing_keys.clear())
    log = [repr(model.load_state_dict({})), raised(model.load_state_dict, {"0.weight.x": 1})]
    with model[0].register_load_state_dict_pre_hook(refuse):
        log.append(raised(model.load_state_dict, model.state_dict(), False))
    with model._register_state_dict_hook(lambda *args: {"other": 1}):
        log.append(model.state_dict())
    model.register_state_dict_post_hook(lambda *args: {})
    return log, raised(model.state_dict)


@like_pytorch
def test_a_copys_load_hook_gets_the_copy(t):
    model, seen = t.nn.Tanh(), []
    model.register_load_state_dict_pre_hook(lambda module, *rest: seen.append(module))
    twin = copy.deepcopy(model)
    twin.load_state_dict({})
    return seen == [twin]


@like_pytorch
def test_only_an_old_batch_norm_may_lack_its_counter(t):
    model = t.nn.Sequential(t.nn.BatchNorm1d(2))
    state = model.state_dict()
    del state["0.num_batches_tracked"]
    model[0].num_batches_tracked += 3
    log = [raised(model.load_state_dict, state), repr(model.load_state_dict(dict(state)))]
    state._metadata["0"]["version"] = 1
    return log, repr(model.load_state_dict(state)), plain(model.state_dict())


@pytest.mark.parametrize(("writer", "reader"), [(steppe, torch), (torch, steppe)])
def test_versions_pass_between_the_libraries(writer, reader):
    state = reloaded(reader, writer.nn.Sequential(writer.nn.BatchNorm1d(2)).state_dict(), writer)
    assert state._metadata == {"": {"version": 1}, "0": {"version": 2}}


def negated(module, args, output):
    return -output


def test_a_module_from_pytorch_keeps_its_hooks():
    layer = torch.nn.Identity()
    layer.register_forward_hook(negated)
    assert reloaded(steppe, layer, torch, weights_only=False)(2) == -2


def shifted(module, args, kwargs):
    return (args[0] + 1,), kwargs


class OwnSetState(nn.Linear):
    def __setstate__(self, state):
        vars(self).update(state)


def make_job():
    """released/218a9cf.pickle is `pickle.dumps(make_job())`, as run by that release."""
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh(), OwnSetState(3, 1))
    for parameter in model.parameters():
        parameter.data = steppe.arange(parameter.numel()).cos().view_as(parameter)
    model[0].register_forward_pre_hook(shifted, with_kwargs=True)
    model.handle = model[3].register_forward_hook(negated)
    model.register_buffer("unsaved", steppe.ones(1), persistent=False)
    optimizer = steppe.optim.Adam(model.parameters(), lr=0.1, eps=1e-3)
    train(model, optimizer)
    return model, optimizer


def train(model, optimizer):
    for _ in range(2):
        optimizer.zero_grad()
        output = model(steppe.arange(8, dtype=model.unsaved.dtype).sin().view(4, 2))
        (output - 1).square().mean().backward()
        optimizer.step()
    return output.flatten().tolist()


@pytest.mark.parametrize("again", [lambda job: job, copy.deepcopy])
def test_a_job_that_a_release_pickled_trains_on(again):
    def go_on(model, optimizer):
        log = train(model, optimizer)
        model.handle.remove()
        model.double().load_state_dict(model.state_dict())
        optimizer.load_state_dict(optimizer.state_dict())
        model[0]._parameters["bias"] = None
        return log + train(model, optimizer), list(model.state_dict()), model[0].bias

    old = pickle.loads((Path(__file__).parent / "released/218a9cf.pickle").read_bytes())
    (got, *got_names), (want, *want_names) = go_on(*again(old)), go_on(*make_job())
    assert got == pytest.approx(want, abs=1e-3)
    assert got_names == want_names
