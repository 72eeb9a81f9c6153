"""The program of scripts/hosts-check, for two ranks on each of two hosts."""

import copy
import os
import signal
import sys

import torch
import torch.distributed as dist
from torch import nn


def train(model, inputs, targets):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(10):
        if step == 5 and dist.get_rank() == 3:
            if sys.argv[1] == "raise":
                raise ValueError("a bad batch")
            if sys.argv[1] == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


dist.init_process_group("gloo")
rank = dist.get_rank()
place = [os.environ[name] for name in ("GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")]
assert place == [str(rank // 2), str(rank % 2), "2"], place
networks = [None] * 4
dist.all_gather_object(networks, os.readlink("/proc/self/ns/net"))
assert networks[0] == networks[1] != networks[2] == networks[3]

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 1))
alone = copy.deepcopy(model)
inputs, targets = torch.randn(32, 512), torch.randn(32, 1)
weights = train(nn.parallel.DistributedDataParallel(model), inputs[rank::4], targets[rank::4])
everyones = [torch.empty_like(weights) for _ in range(4)]
dist.all_gather(everyones, weights)
assert all(torch.equal(weights, other) for other in everyones)
torch.testing.assert_close(weights, train(alone, inputs, targets))
if rank == 0:
    print("four ranks have the same bits, and one process's weights up to rounding")
dist.destroy_process_group()
