"""Every family of the reference, forward and backward, against PyTorch in f64."""

import pytest
from oracles.passes import FORWARD_KINDS, assert_agree, bare_passes, solved

import dnnl_runtime as dnnl

torch = pytest.importorskip("torch")
in_torch = pytest.importorskip("oracles.in_torch")

CASES = 30


@pytest.mark.filterwarnings("ignore:Sparse CSR", "ignore:Lower right causal")
@pytest.mark.parametrize("kind", FORWARD_KINDS)
def test_the_reference_agrees_with_pytorch(kind):
    compared = 0
    for number in range(CASES):
        passes = bare_passes(kind, number, "f64")
        # PyTorch refuses many empty tensors, and orders a sparse matrix its own way.
        if all(desc.size for desc in passes[0].tensors.values()) and isinstance(
            passes[0].dst_layer if kind == "rnn" else passes[0].dst, dnnl.MemoryDesc
        ):
            compare(passes)
            compared += 1
    assert compared >= CASES // 5


def compare(passes):
    # Statistics, scale, shift and recurrent workspaces are f32 whatever the data.
    tolerance = 2e-5 if any(desc.dtype == "f32" for desc in passes[0].tensors.values()) else 1e-9
    for problem, values, ours in solved(passes):
        if problem is passes[0]:
            tensors = {name: torch.tensor(array) for name, array in values.items()}
            tensors = {
                name: x.double().requires_grad_(len(passes) > 1) if x.is_floating_point() else x
                for name, x in tensors.items()
            }
            results = theirs = in_torch.forward(problem, tensors)
        else:
            loss = sum(
                (results[name] * torch.tensor(values[f"diff_{name}"])).sum()
                for name in results
                if f"diff_{name}" in values
            )
            gradients = torch.autograd.grad(
                loss, [tensors[name.removeprefix("diff_")] for name in ours], retain_graph=True
            )
            olds = [torch.tensor(values[name]) if name in problem.updated_names else 0 for name in ours]
            theirs = {name: gradient + old for name, gradient, old in zip(ours, gradients, olds, strict=True)}
        assert problem.result_name in theirs
        for name in ours.keys() & theirs.keys():
            assert_agree(ours[name], theirs[name].detach(), tolerance, f"{name} of {problem}")
