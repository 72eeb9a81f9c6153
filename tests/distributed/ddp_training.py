"""Training runs that give the same weights on any number of ranks, or in one process.

As a script it runs them all on its rank, and saves the results.
"""

import contextlib
import copy
import dataclasses
import importlib
import types

ROWS, STEPS = 12, 4
RUNS = {}
BUCKETS = [
    {"bucket_cap_mb_list": [1e-4, 2e-4], "gradient_as_bucket_view": True},
    {"bucket_cap_mb": 0},
    {},
]


def run(function=None, **options):
    """Registers a function that gives a model, and maybe a step. The options are the wrapper's."""
    if function is None:
        return lambda function: run(function, **options)
    RUNS[function.__name__] = function, options
    return function


def module(torch, forward, **members):
    made = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(made, name, member)
    return made


def mlp(torch):
    nn = torch.nn
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 8))


def loss_of(output):
    return (output - 1).square().mean()


def plain_step(model, x):
    loss_of(model(x)).backward()


def no_sync(model):
    return getattr(model, "no_sync", contextlib.nullcontext)()


@run
def plain(torch):
    return mlp(torch), plain_step


@run
def a_large_layer(torch):
    def forward(self, x):
        return self.body(x) @ self.large.mean(0)

    large = torch.nn.Parameter(torch.empty(2**11, 8, 8, dtype=torch.float64))
    return module(torch, forward, body=mlp(torch).double(), large=large), plain_step


@run
def tied_frozen_and_mixed(torch):
    def forward(self, x):
        return self.last(self.wide(self.first(x).tanh().double()).float() * self.scale)

    nn = torch.nn
    layers = {"first": nn.Linear(8, 8), "wide": nn.Linear(8, 8).double(), "last": nn.Linear(8, 8)}
    model = module(torch, forward, scale=nn.Parameter(torch.rand(())), **layers)
    model.last.weight = model.first.weight
    model.wide.bias.requires_grad_(False)
    return model, plain_step


@run
def channels_last(torch):
    nn = torch.nn
    model = nn.Sequential(nn.Unflatten(1, (2, 2, 2)), nn.Conv2d(2, 3, 3, padding=1))

    def step(wrapped, x):
        plain_step(wrapped, x)
        assert model[1].weight.grad.stride() == model[1].weight.stride()

    return model.to(memory_format=torch.channels_last), step


@run
def accumulation(torch):
    def step(model, x):
        with no_sync(model):
            plain_step(model, x)
        plain_step(model, -x)
        model.require_backward_grad_sync = False
        plain_step(model, x / 2)
        model.require_backward_grad_sync = True
        plain_step(model, x / 3)

    return mlp(torch), step


@run
def several_forwards_and_backwards(torch):
    def step(model, x):
        loss_of(model(x) + model(-x)).backward()
        first, second = loss_of(model(x)), loss_of(model(x / 2).relu_())
        first.backward(retain_graph=True)
        second.backward()
        first.backward()

    return mlp(torch), step


def checkpointed(torch, reentrant):
    checkpoint = importlib.import_module(f"{torch.__name__}.utils.checkpoint").checkpoint

    def forward(self, x):
        x = x.clone().requires_grad_()
        for _ in range(3):  # one weight in several checkpoints
            x = checkpoint(self.body, x, use_reentrant=reentrant)
        return x

    return module(torch, forward, body=mlp(torch)), plain_step


@run
def reentrant_checkpoints(torch):
    return checkpointed(torch, True)


@run(static_graph=True)
def reentrant_checkpoints_in_a_static_graph(torch):
    return checkpointed(torch, True)


@run
def checkpoints(torch):
    return checkpointed(torch, False)


def branching(torch):
    def forward(self, x):
        parts = [self.heads[int(row[0] > 0) + int(row[1] > 1)](row) for row in x]
        return torch.stack(parts)

    heads = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(4))
    model = module(torch, forward, heads=heads)

    def step(wrapped, x):
        plain_step(wrapped, x)
        assert heads[3].weight.grad is None

    return model, step


@run(find_unused_parameters=True)
def unused(torch):
    return branching(torch)


@run(static_graph=True)
def a_static_graph_that_changes(torch):
    return branching(torch)


@run
def an_opaque_result(torch):
    model = module(torch, lambda self, x: types.SimpleNamespace(y=self.body(x)), body=mlp(torch))
    return model, lambda wrapped, x: loss_of(wrapped(x).y).backward()


@run
def a_gradient_penalty(torch):
    Result = dataclasses.make_dataclass("Result", ["y"])

    def step(model, x):
        x = x.clone().requires_grad_()
        y = model(x).y
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        (loss_of(y) + loss_of(slope)).backward()

    return module(torch, lambda self, x: Result(self.body(x)), body=mlp(torch)), step


@run
def a_gradient_penalty_in_a_pass_of_its_own(torch):
    def step(model, x):
        x = x.clone().requires_grad_()
        y = model(x)
        loss_of(y).backward(retain_graph=True)
        loss_of(torch.autograd.grad(y.sum(), x, create_graph=True)[0]).backward()

    model = mlp(torch)
    model[-1].bias = None  # the slope does not depend on it
    return model, step


@run
def several_passes_to_chosen_inputs(torch):
    def step(model, x):
        y = model(x)
        for scale in (1, 2):
            loss_of(y * scale).backward(retain_graph=True, inputs=list(model.parameters()))

    return mlp(torch), step


@run
def freezing_and_thawing(torch):
    model = mlp(torch)
    model[0].requires_grad_(False)

    def step(wrapped, x):
        plain_step(wrapped, x)
        model[0].requires_grad_(not model[0].weight.requires_grad)

    return model, step


@run
def compiled_inside(torch):
    return mlp(torch), plain_step


@run
def compiled_outside(torch):
    return mlp(torch), plain_step


@run
def copied(torch):
    return mlp(torch), plain_step


@run
def sync_batch_norm(torch):
    nn = torch.nn
    image = nn.Unflatten(1, (2, 2, 2)), nn.BatchNorm2d(2, momentum=None), nn.Flatten()
    return nn.Sequential(mlp(torch), *image, mlp(torch), nn.BatchNorm1d(8)).double(), plain_step


def train(torch, name, rank=0, ranks=1, **buckets):
    """The final state's first elements.

    Each rank starts from other weights, and sees its share of each batch.
    """
    make, options = RUNS[name]
    torch.manual_seed(0)
    model, step = make(torch)
    with torch.no_grad():
        for index, parameter in enumerate(model.parameters()):
            values = torch.arange(parameter.numel(), dtype=torch.float64) ** 2 + index + rank
            parameter.copy_(values.sin().view(parameter.shape) / 2)
    wrapped = model
    if ranks > 1:
        model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
        inner = torch.compile(model, fullgraph=True) if name == "compiled_inside" else model
        wrapped = torch.nn.parallel.DistributedDataParallel(inner, **options, **buckets)
        if name == "compiled_outside":
            wrapped = inner = torch.compile(wrapped, fullgraph=True)
        if name == "copied":
            wrapped = copy.deepcopy(wrapped)
            model = wrapped.module
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    for index in range(STEPS):
        x = (torch.arange(ROWS * 8, dtype=torch.float64) ** 2 + index).cos().view(ROWS, 8) * 1.2
        optimizer.zero_grad(set_to_none=index != 2)
        step(wrapped, x.chunk(ranks)[rank].to(next(model.parameters()).dtype))
        optimizer.step()
    if ranks > 1 and name.startswith("compiled"):
        assert "2 replays, 0 eager calls" in inner.explain(), inner.explain()
    return {key: value.flatten()[:256].tolist() for key, value in model.state_dict().items()}


if __name__ == "__main__":
    import json
    from pathlib import Path

    import steppe
    import steppe.distributed as dist

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    choices = BUCKETS if ranks == 2 else BUCKETS[:1]
    results = {
        name: [train(steppe, name, rank, ranks, **buckets) for buckets in choices] for name in RUNS
    }
    Path(f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()
