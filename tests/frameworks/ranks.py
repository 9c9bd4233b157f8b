"""The program that test_torch_distributed.py runs: real processes on gloo, for each world size.

It prints each arrangement's losses as JSON. The oracle is PyTorch's own cutting of the whole
weights that the daemon serves, so it shares no arithmetic with the package.
"""

import copy
import json
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from urllib.request import urlopen

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import seedbed
import seedbed.torch

SEED = 42
VOCABULARY, WIDTH, DEPTH = 37, 10, 4


class Block(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, hidden)
        self.down = nn.Linear(hidden, WIDTH)
        self.mix = nn.Parameter(torch.empty(5, WIDTH))  # 2, 2, 1 and 0 rows on four ranks
        nn.init.orthogonal_(self.mix)
        nn.init.trunc_normal_(self.up.weight, std=0.3, a=-0.5, b=0.5)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu()) + x @ self.mix.T @ self.mix / 8


class Model(nn.Module):
    def __init__(self, hidden=12, depth=DEPTH):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH, padding_idx=20)
        self.blocks = nn.Sequential(*(Block(hidden) for _ in range(depth)))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("waves", torch.arange(WIDTH).sin(), persistent=False)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens) + self.waves))


def fsdp(model, mesh):
    for module in (*model.blocks, model):
        # On gloo, PyTorch 2.8 sums where it is asked to average.
        fully_shard(module, mesh=mesh).set_force_sum_reduction_for_comms(True)
    return model


def tensor_parallel(model, mesh):
    for block in model.blocks:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return model


def both(model, mesh):
    return fsdp(tensor_parallel(model, mesh["tp"]), mesh["dp"])


def local(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def served(url):
    with urlopen(f"{url}/weights?seed={SEED}") as response:
        weights = safetensors.torch.load(response.read())
    return weights | {"head.weight": weights["embed.weight"]}


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        a, b = (local(each).detach().numpy() for each in (tensor, theirs[name]))
        assert (a.shape, a.tobytes()) == (b.shape, b.tobytes()), name


def initialised(url, hidden, parallelise, mesh, is_emptied=False):
    with torch.device("meta"):
        model = Model(hidden)
    parallelise(model, mesh)
    if is_emptied:
        model.to_empty(device="cpu")
    marked = model.blocks[0].up.weight
    marked.no_decay = True
    # One rank at a time, so that a collective would find no partner.
    for turn in range(dist.get_world_size()):
        if turn == dist.get_rank():
            seedbed.torch.init_(model, url, seed=SEED)
            seedbed.torch.verify(model, url, seed=SEED)
        dist.barrier()
    whole = Model(hidden)
    whole.load_state_dict(served(url))
    assert_same(model.state_dict(), parallelise(whole, mesh).state_dict())
    assert model.head.weight is model.embed.weight
    assert model.blocks[0].up.weight is marked
    assert marked.no_decay
    assert torch.equal(model.waves, whole.waves)
    return model


def losses(model, replica, replica_count):
    """Every arrangement sees the same batches, shared out between its replicas."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, foreach=False)
    tokens = torch.randint(VOCABULARY, (12, 7), generator=torch.Generator().manual_seed(1))
    tokens = tokens.chunk(replica_count)[replica]
    history = []
    for _ in range(4):
        loss = nn.functional.cross_entropy(
            model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.all_reduce(total := loss.detach().clone())
        history.append(total.item() / dist.get_world_size())
    return history


def check_pipeline_stage(url, rank, size):
    mine = range(DEPTH * rank // size, DEPTH * (rank + 1) // size)
    with torch.device("meta"):
        stage = Model(depth=len(mine))
    if rank > 0:
        stage.embed = None
    if rank < size - 1:
        stage.head = None
    names = {f"blocks.{own}": f"blocks.{planned}" for own, planned in enumerate(mine)}
    seedbed.torch.init_(stage, url, seed=SEED, names=names)
    weights = served(url)
    for name, tensor in stage.state_dict().items():
        first, second, *rest = name.split(".")
        planned = ".".join([first, str(mine[int(second)]), *rest]) if rest else name
        assert torch.equal(tensor, weights[planned]), name


def check_placements(mesh):
    plan = seedbed.Plan(
        {"tensors": [{"name": "w", "shape": [7, 5, 3], "init": "kaiming_normal", "in_axis": 1}]}
    )
    whole = torch.from_numpy(plan.numpy("w"))
    choices = [Replicate(), Shard(0), Shard(1), Shard(2)]
    for placements in [(a, b) for a in choices for b in choices]:
        ours = distribute_tensor(torch.zeros(7, 5, 3), mesh, placements, src_data_rank=None)
        seedbed.torch.init_({"w": ours}, plan)
        assert_same(
            {"w": ours}, {"w": distribute_tensor(whole, mesh, placements, src_data_rank=None)}
        )
    odd = DTensor.from_local(
        whole, mesh["dp"], [Partial()], shape=whole.shape, stride=whole.stride()
    )
    with pytest.raises(seedbed.Error, match=r"'w'.*neither"):
        seedbed.torch.init_({"w": odd}, plan)


def check_relations(mesh):
    def make():
        online = nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, 7))
        model = nn.Sequential(online, copy.deepcopy(online))
        model.table = nn.Parameter(torch.randn(5, WIDTH).softmax(1))
        return model

    with torch.device("meta"):
        model = make()
    seedbed.torch.init_(fully_shard(model, mesh=mesh), seedbed.torch.trace(make), seed=SEED)
    whole = fully_shard(seedbed.torch.build(make, seed=SEED), mesh=mesh)
    assert_same(model.state_dict(), whole.state_dict())


def check_versions(mesh):
    weight = nn.Parameter(distribute_tensor(torch.ones(7), mesh, [Shard(0)], src_data_rank=None))
    pending = weight.square().to_local().sum()
    seedbed.torch.init_({"w": weight}, {"tensors": [{"name": "w", "shape": [7], "init": "zeros"}]})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()


def run(rank, size, folder, url, uneven_url):
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", f"file://{folder}/{size}", timedelta(seconds=120), size, rank)
    line = dist.init_device_mesh("cpu", (size,))
    model = initialised(url, 12, fsdp, line)
    results = {"fsdp": losses(model, rank, size)}
    model(torch.zeros(1, 1, dtype=torch.long))  # which leaves the root's parameters gathered
    seedbed.torch.init_(model, url, seed=SEED)
    results["fsdp again"] = losses(model, rank, size)
    initialised(uneven_url, 10, fsdp, line, is_emptied=True)
    results["tp"] = losses(initialised(url, 12, tensor_parallel, line), 0, 1)
    initialised(uneven_url, 10, tensor_parallel, line)
    check_pipeline_stage(url, rank, size)
    check_relations(line)
    check_versions(line)

    replicated = nn.parallel.DistributedDataParallel(Model())
    seedbed.torch.init_(replicated, url, seed=SEED)
    results["ddp"] = losses(replicated, rank, size)
    if size == 4:
        grid = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        results["fsdp and tp"] = losses(initialised(url, 12, both, grid), rank // 2, 2)
        initialised(uneven_url, 10, both, grid)
        results["hybrid"] = losses(initialised(url, 12, fsdp, grid), rank, size)
        check_placements(grid)
    if rank == 0:
        Path(folder, f"{size}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)]).step()  # its imports are slow, so the ranks inherit them
    with tempfile.TemporaryDirectory() as folder:
        for size in (1, 2, 3, 4):
            arguments = (size, folder, *sys.argv[1:])
            torch.multiprocessing.start_processes(run, arguments, size, start_method="fork")
        results = {path.stem: json.loads(path.read_text()) for path in Path(folder).glob("*.json")}
    print(json.dumps(results))
