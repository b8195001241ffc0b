"""What a training loop needs, beside eager mode."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_backend.eager import compiled
from torch_backend.test_networks import Decoder, Residual, is_tuned, traces  # noqa: F401

from dnnl_runtime.torch import input_writes, recording
from dnnl_runtime.torch.training import stretches


@pytest.fixture(autouse=True)
def with_gradients(fresh_inference):
    with torch.enable_grad():
        yield


def classifier():
    with torch.no_grad():
        model = Residual()
    model.head[2].p = 0.0
    return model


def images(batch=4):
    return torch.randn(batch, 3, 12, 12), torch.randint(5, (batch,))


def text(batch=3, length=7):
    return torch.randint(20, (batch, length)), torch.randint(20, (batch, length))


def loss_of(model, x, labels):
    return F.cross_entropy(model(x).flatten(0, -2), labels.flatten())


def assert_same_state(ours, theirs, **tolerance):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), **tolerance)
    gradients = ({name: each.grad for name, each in model.named_parameters()} for model in (ours, theirs))
    torch.testing.assert_close(*gradients, **tolerance)


def trains_alike(model, batches, *, dynamic=None, **options):
    """The gradients of all batches accumulate. The report is that of the last."""
    twin, fast = copy.deepcopy(model), compiled(loss_of, dynamic=dynamic, **{"fallback": False} | options)
    for batch in batches:
        with recording() as report:
            (loss := fast(model, *batch)).backward()
        (expected := loss_of(twin, *batch)).backward()
        torch.testing.assert_close(loss, expected)
    assert_same_state(model, twin)
    return report


def test_a_residual_network_gets_its_gradients_and_running_statistics(any_engine):
    report = trains_alike(classifier(), [images(), images()], engine=any_engine)
    assert is_tuned(report, any_engine)
    kinds = {op.kind for step in report.steps for op in step.ops}
    assert {"Convolution", "ConvolutionBackwardWeights", "MaxPoolBackward"} <= kinds


def test_a_decoder_with_tied_embeddings_gets_its_gradients(any_engine):
    report = trains_alike(Decoder(), [text(), text()], engine=any_engine)
    assert is_tuned(report, any_engine)
    assert "AttentionBackward" in {step.work for step in report.steps}


@pytest.mark.parametrize(
    ("make", "batches"),
    [(Decoder, [(3, 7), (2, 5), (5, 33), (4, 4)]), (classifier, [(4,), (2,), (7,)])],
    ids=["text", "images"],
)
def test_each_half_compiles_once_for_all_sizes(make, batches, traces):  # noqa: F811
    data = [(text if make is Decoder else images)(*dims) for dims in batches]
    for tensor in data[0]:
        torch._dynamo.mark_dynamic(tensor, list(range(len(batches[0]))))
    trains_alike(make(), data)
    assert len(traces) == 2


def test_frozen_layers_get_no_gradients_and_keep_their_statistics():
    model = classifier()
    model.stem.requires_grad_(False)
    model.branch[1].eval()
    trains_alike(model, [images()])
    assert model.stem[1].weight.grad is None


def test_options_for_inference_do_not_reach_training():
    model, batch = classifier(), images()
    fast = compiled(loss_of, frozen=True, precision="f16", fallback=False)
    fast(model, *batch)
    model.head[3].weight.data.mul_(2)
    torch.testing.assert_close(fast(model, *batch), loss_of(model, *batch))


def test_a_backward_pass_in_stretches_frees_what_it_has_read(monkeypatch):
    monkeypatch.setattr(stretches, "_LEAST_BYTES", 1)
    report = trains_alike(classifier(), [images()])
    assert str(report).count("graph on") > 3
    reordered = [step.name for step in report.steps if step.kind == "reorder" and "4x8x" in step.details]
    assert not reordered


class Foreign(nn.Module):
    def forward(self, x):
        return (x.square() + 1).lgamma()


def test_pytorch_can_take_over_in_the_middle_of_either_half(monkeypatch):
    monkeypatch.setattr(stretches, "_LEAST_BYTES", 1)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), Foreign(), nn.Conv2d(8, 8, 3), nn.Flatten(), nn.Linear(512, 5))
    report = trains_alike(model, [images()], fallback=True)
    assert [each.op for each in report.fallbacks] == ["aten.lgamma.default", "aten.digamma.default"]


def test_a_class_out_of_range_raises_eager_modes_error_and_changes_no_statistics():
    model, (x, labels) = classifier(), images()
    before = copy.deepcopy(model)
    with pytest.raises(IndexError, match="Target 5 is out of bounds"):
        compiled(loss_of)(model, x, labels.fill_(5))
    assert_same_state(model, before)


@pytest.mark.parametrize("has_history", [False, True])
def test_an_input_that_the_forward_pass_changes_enters_the_gradient_with_its_old_values(has_history):
    def scaled(x, gain):
        y = x * gain.clone()
        gain.add_(1)
        return y

    x, gain = torch.randn(4, requires_grad=True), torch.ones(4, requires_grad=has_history) * 3
    compiled(scaled, fallback=False)(x, gain).sum().backward()
    assert (x.grad.tolist(), gain.tolist()) == ([3] * 4, [4] * 4)


def test_a_graph_can_be_kept_for_a_second_pass_but_has_no_second_derivative():
    x = torch.randn(4, requires_grad=True)
    y = compiled(lambda x: x.sin().sin().sum(), fallback=False)(x)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, retain_graph=True) for _ in range(2)))
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    with pytest.raises(RuntimeError, match=r"double backward|does not require grad"):
        slope.sum().backward()


def test_hooks_see_and_change_gradients():
    model, batch, seen = classifier(), images(), []
    twin = copy.deepcopy(model)
    for each in (model, twin):
        each.head[3].weight.register_hook(lambda gradient: gradient * 2)
        each.stem[1].bias.register_post_accumulate_grad_hook(lambda parameter: seen.append(parameter.grad))
        each.branch.register_forward_hook(lambda module, args, y: (y.register_hook(lambda g: g * 3), None)[1])
    compiled(loss_of, fallback=False)(model, *batch).backward()
    loss_of(twin, *batch).backward()
    assert_same_state(model, twin)
    torch.testing.assert_close(*seen)


@pytest.mark.parametrize(("make", "batch"), [(classifier, images), (Decoder, text)])
def test_autocast_is_as_near_to_f32_as_in_eager_mode(make, batch):
    models, batch = [make()], batch(16)
    models += [copy.deepcopy(models[0]) for _ in range(2)]
    loss_of(models[0], *batch).backward()
    for model, run in zip(models[1:], (loss_of, compiled(loss_of, fallback=False)), strict=True):
        with torch.autocast("cpu"):
            loss = run(model, *batch)
        loss.backward()
    truth, eager, ours = (torch.cat([each.grad.flatten() for each in model.parameters()]) for model in models)
    assert (ours - truth).norm() <= 1.5 * (eager - truth).norm()


def test_a_batch_norms_gradient_stores_no_wide_copy_of_a_16_bit_image():
    norm, x = nn.BatchNorm2d(8), torch.randn(4, 8, 6, 6, dtype=torch.bfloat16, requires_grad=True)
    y = compiled(lambda x: norm(x), fallback=False)(x)
    with recording() as report:
        y.backward(torch.randn_like(y))
    assert not [step for step in report.steps if "-> 4x8x6x6 f32" in step.details]


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resampling_has_gradients_at_changing_sizes(mode):
    def resampled(x):
        return F.interpolate(x, scale_factor=2, mode=mode).square().sum() + F.interpolate(x, (5, 3), mode=mode).sum()

    fast = compiled(resampled, dynamic=True, fallback=False)
    for dims in [(2, 3, 4, 7), (4, 3, 6, 9)]:
        x = torch.randn(dims, requires_grad=True)
        torch.testing.assert_close(*(torch.autograd.grad(run(x), x) for run in (fast, resampled)))


def test_max_pooling_sends_the_gradient_to_the_first_of_equal_elements(any_engine):
    x = torch.randint(2, (2, 3, 7, 7)).float()
    x[0, 0], x[1, 1, 2, 3] = -torch.inf, torch.nan
    x.requires_grad_()

    def pooled(x):
        return F.max_pool2d(x, 3, 2, 1)

    cotangent = torch.randn(2, 3, 4, 4)
    runs = compiled(pooled, engine=any_engine, fallback=False), pooled
    torch.testing.assert_close(*(torch.autograd.grad(run(x), x, cotangent) for run in runs))


def test_a_query_that_sees_no_key_has_no_gradient(any_engine):
    inputs, mask = [torch.randn(2, 2, 5, 4, requires_grad=True) for _ in range(3)], torch.ones(5, 5).tril(-1).bool()

    def attended(*inputs):
        return F.scaled_dot_product_attention(*inputs, mask).square().sum()

    runs = compiled(attended, engine=any_engine, fallback=False), attended
    torch.testing.assert_close(*(torch.autograd.grad(run(*inputs), inputs) for run in runs))


def test_gradients_are_clipped_in_compiled_code():
    models = [nn.Linear(5, 3)]
    models.append(copy.deepcopy(models[0]))
    for model, clip in zip(models, (compiled(nn.utils.clip_grad_norm_), nn.utils.clip_grad_norm_), strict=True):
        model(torch.ones(5)).sum().backward()
        clip(list(model.parameters()), 0.5, foreach=True)
    assert_same_state(*models)


def test_weight_norm():
    layers = [nn.utils.parametrizations.weight_norm(each) for each in (nn.Conv1d(3, 4, 3), nn.Linear(24, 5))]
    trains_alike(nn.Sequential(layers[0], nn.Flatten(), layers[1]), [(torch.randn(4, 3, 8), torch.randint(5, (4,)))])


def dropped(x):
    return F.dropout(x, 0.25), F.dropout(x * 1, 0.25, inplace=True)


@pytest.mark.parametrize("needs_gradients", [True, False])
def test_dropout_follows_the_seed(any_engine, needs_gradients):
    x, fast = torch.ones(50, 201, requires_grad=needs_gradients), compiled(dropped, engine=any_engine, fallback=False)

    def draw(seed=None):
        if seed:
            torch.manual_seed(seed)
        with torch.set_grad_enabled(needs_gradients):
            return torch.stack(fast(x))

    first, second = draw(1), draw()
    assert torch.equal(first, draw(1))
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    for a, b in [(first[0], first[1]), (first, second), (first, draw(2))]:
        assert ((a == 0) & (b == 0)).float().mean().item() == pytest.approx(1 / 16, abs=0.01)
    if needs_gradients:
        torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first.sum(0))


def test_a_subgraph_that_pytorch_runs_draws_the_same_mask():
    fast, x = compiled(lambda x, divisor: (F.dropout(x), 7 // divisor)), torch.ones(99)
    torch.manual_seed(1)
    here, _ = fast(x, torch.tensor(1))
    torch.manual_seed(1)
    with pytest.warns(RuntimeWarning, match="leaves a subgraph"):
        assert torch.equal(fast(x, torch.tensor(-1))[0], here)


def test_inductors_flag_gives_eager_modes_masks():
    x, results = torch.ones(99, requires_grad=True), []
    with torch._inductor.config.patch(fallback_random=True):
        for run in (dropped, compiled(dropped)):
            torch.manual_seed(1)
            results.append(run(x))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("use_reentrant", [True, False])
def test_checkpointing_draws_the_same_mask_again(is_inside, use_reentrant):
    def block(x):
        return F.dropout(x.exp(), 0.5)

    x = torch.randn(300, requires_grad=True)
    if is_inside:
        y = compiled(lambda x: checkpoint(block, x, use_reentrant=use_reentrant), fallback=False)(x)
    else:
        y = checkpoint(compiled(block, fallback=False), x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert 100 < y.count_nonzero() < 200
    torch.testing.assert_close(x.grad, y)


OPTIMIZERS = {
    "SGD": lambda parameters, **more: torch.optim.SGD(parameters, 0.1, 0.9, weight_decay=0.01, **more),
    "AdamW": lambda parameters, **more: torch.optim.AdamW(parameters, 0.01, **more),
}


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_compiled_optimizer_step(name, foreach):
    models = [nn.Linear(5, 3)]
    models.append(copy.deepcopy(models[0]))
    ours, theirs = (OPTIMIZERS[name](each.parameters(), foreach=foreach) for each in models)
    step = torch.compile(ours.step, backend="dnnl", options={"fallback": False})
    for _ in range(4):
        x = torch.randn(4, 5)
        for model in models:
            model.zero_grad()
            model(x).square().sum().backward()
        with recording() as report:
            step()
        theirs.step()
        assert_same_state(*models)
    assert report.steps


def test_an_optimizer_updates_large_parameters_one_after_another(monkeypatch):
    monkeypatch.setattr(input_writes, "_MOST_NEW_BYTES", 1)
    ours, theirs = ([torch.ones(2000, requires_grad=True) for _ in range(3)] for _ in range(2))
    for a, b in zip(ours, theirs, strict=True):
        a.grad = b.grad = torch.randn(2000)
    with recording() as report:
        torch.compile(torch.optim.Adam(ours).step, backend="dnnl", options={"fallback": False})()
    torch.optim.Adam(theirs).step()
    torch.testing.assert_close(ours, theirs)
    assert str(report).count("graph on") >= 3
