import copy

import pytest

import steppe
from steppe import nn


@pytest.mark.skipif(steppe.cuda.is_available(), reason="the module would move to the GPU")
def test_data_parallel_calls_its_module():
    layer, x = nn.Bilinear(2, 2, 3), steppe.randn(4, 2)
    wrapped = nn.DataParallel(layer, device_ids=[0, 1])
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]
    assert steppe.equal(wrapped(x, input2=-x), layer(x, -x))
    assert steppe.equal(nn.parallel.data_parallel(layer, (x, -x)), layer(x, -x))


def test_distributed_data_parallel_needs_a_process_group():
    with pytest.raises(ValueError, match="init_process_group"):
        nn.parallel.DistributedDataParallel(nn.ReLU())


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"affine": False}, {"track_running_stats": False}, {"momentum": None}]
)
def test_a_converted_batch_norm_keeps_its_tensors_and_results(options, training):
    model = nn.Sequential(nn.Conv1d(2, 3, 1), nn.Sequential(nn.BatchNorm1d(3, 0.1, **options)))
    plain, parameters = copy.deepcopy(model.train(training)), list(model.parameters())
    converted, x = nn.SyncBatchNorm.convert_sync_batchnorm(model), steppe.randn(4, 2, 5)
    assert type(converted[1][0]) is nn.SyncBatchNorm
    assert list(map(id, converted.parameters())) == list(map(id, parameters))
    assert steppe.equal(converted(x), plain(x))
    for name, value in plain.state_dict().items():
        assert steppe.equal(converted.state_dict()[name], value)
    with pytest.raises(ValueError, match="at least 2D"):
        converted[1](steppe.ones(3))
