"""`DistributedDataParallel` over Gloo, with two processes of this machine."""

import copy
import socket

import torch
from torch import nn

from dnnl_runtime.torch import recording

PROCESSES = 2


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 600), nn.GELU(), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 2))

    def forward(self, x):
        return self.layers(x)


def train(rank, rendezvous):
    torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=PROCESSES)
    torch.manual_seed(0)
    model = Network()
    twin = copy.deepcopy(model)
    # With such small buckets, Dynamo cuts the graph so that communication overlaps the backward pass.
    shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    fast = torch.compile(shared, backend="dnnl", options={"fallback": False})
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (model, twin)]
    for batch in torch.randn(3, PROCESSES, 4, 8):
        with recording() as report:
            fast(batch[rank]).square().mean().backward()
        twin(batch).square().mean().backward()
        for each in optimizers:
            each.step()
            each.zero_grad()
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert sum(step.kind == "matmul" for step in report.steps) == 8, report
    torch.distributed.destroy_process_group()


def test_two_processes_train_as_one_would_on_both_batches(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))  # The loopback interface.
    torch.multiprocessing.spawn(train, (tmp_path / "rendezvous",), PROCESSES)
