"""Whether training through the backend follows eager mode's losses, with dropout off and nothing left to PyTorch.

Rounding errors grow from step to step, above all where a ReLU switches. So eager mode also trains in f64, and our
losses may differ from eager's by three times what those two do, or by 1e-4. In a second run all three start each
step from the same weights, so that nothing grows. Run it as `python -m benchmarks.torch_losses`.
"""

from __future__ import annotations

import argparse
import copy
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import transformers
from sklearn.datasets import load_digits

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_SUBJECTS = ("The film", "This soup", "Our old hotel by the lake", "Her second novel", "The service last night")
_VERDICTS = (("dull", "a waste of time", "worse than I feared"), ("superb", "a real joy", "better than I hoped"))


class Job(NamedTuple):
    model: Any
    optimizer: Callable[[Any], torch.optim.Optimizer]
    batches: Sequence[dict[str, torch.Tensor]]


def digits(steps: int) -> Job:
    """ResNet-18 from seeded weights on scikit-learn's digits (Alpaydin and Kaynak), enlarged to 32 x 32."""
    data = load_digits()
    images = torch.nn.functional.interpolate(torch.tensor(data.images, dtype=torch.float32)[:, None] / 16, (32, 32))
    labels = torch.tensor(data.target)
    shape: dict[str, Any] = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    config = transformers.ResNetConfig(num_channels=1, num_labels=10, **shape)
    batches = [{"pixel_values": images[at], "labels": labels[at]} for at in torch.randint(len(labels), (steps, 64))]
    model = transformers.AutoModelForImageClassification.from_config(config)
    return Job(model, lambda parameters: torch.optim.SGD(parameters, 0.002, 0.9), batches)


def sentences(steps: int) -> Job:
    """MiniLM learns praise from blame in sentences made from a template. Batches differ in size and length."""
    chooser, tokenizer, batches = random.Random(0), transformers.AutoTokenizer.from_pretrained(MINILM), []
    for _ in range(steps):
        labels = chooser.choices((0, 1), k=chooser.randint(3, 12))
        texts = [f"{chooser.choice(_SUBJECTS)} was {chooser.choice(_VERDICTS[label])}." for label in labels]
        batches.append({**tokenizer(texts, padding=True, return_tensors="pt"), "labels": torch.tensor(labels)})
    without_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM, **without_dropout)
    return Job(model, lambda parameters: torch.optim.AdamW(parameters, 5e-5), batches)


JOBS = {"ResNet-18": digits, "MiniLM": sentences}


class Learner:
    """In eager mode without an engine."""

    def __init__(self, job: Job, dtype: torch.dtype, engine: str | None = None) -> None:
        self.model, self._dtype = copy.deepcopy(job.model).to(dtype).train(), dtype
        options: dict[str, Any] = {"engine": engine, "fallback": False}
        self._run = torch.compile(self.model, backend="dnnl", options=options) if engine else self.model
        self.optimizer = job.optimizer(self.model.parameters())

    def loss_and_gradient(self, batch: dict[str, torch.Tensor]) -> tuple[float, torch.Tensor]:
        self.optimizer.zero_grad()
        loss = self._run(**{name: x.to(self._dtype) if x.is_floating_point() else x for name, x in batch.items()}).loss
        loss.backward()
        return loss.item(), torch.cat([each.grad.flatten() for each in self.model.parameters()])


def compared(job: Job, engine: str, *, in_step: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """By step, the losses of f64, eager mode and ours, and the relative errors of the last two's gradients.

    With `in_step`, all start each step from eager mode's weights.
    """
    learners = Learner(job, torch.float64), Learner(job, torch.float32), Learner(job, torch.float32, engine)
    losses, errors = [], []
    for batch in job.batches:
        own, (truth, *gradients) = zip(*(each.loss_and_gradient(batch) for each in learners), strict=True)
        losses.append(own)
        errors.append([((each - truth).norm() / truth.norm()).item() for each in gradients])
        for each in learners:
            each.optimizer.step()
        for each in learners[::2] if in_step else ():
            each.model.load_state_dict(learners[1].model.state_dict())
    return torch.tensor(losses, dtype=torch.float64), torch.tensor(errors)


def follows(job: Job, engine: str, *, in_step: bool) -> bool:
    losses, errors = compared(job, engine, in_step=in_step)
    own_gap, _, gap = (losses - losses[:, 1:2]).abs().amax(0).tolist()
    print(f"  the loss goes from {losses[0, 2]:.4f} to {losses[-1, 2]:.4f}, and in eager mode to {losses[-1, 1]:.4f}")
    print(f"  it is up to {gap:.1e} from eager's, which is up to {own_gap:.1e} from that in f64")
    if in_step:
        print("  the gradient's mean error is {1:.1e}, and eager's {0:.1e}".format(*errors.mean(0).tolist()))
    return bool(gap <= max(3 * own_gap, 1e-4))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be 1 or more")
    failures = 0
    for name in options.models:
        torch.manual_seed(0)
        job = JOBS[name](options.steps)
        for in_step in (False, True):
            print(name + ", from eager mode's weights at each step" * in_step, flush=True)
            failures += not follows(job, options.engine, in_step=in_step)
    print(f"{failures} runs DIFFER" if failures else "all follow")
    return failures


if __name__ == "__main__":
    raise SystemExit(main())
