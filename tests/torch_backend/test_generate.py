"""`generate` of transformers, on small seeded models."""

import pytest
import torch

from dnnl_runtime.torch import recording

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}


def generated(model, length, batch, **keywords):
    ids = torch.randint(3, 96, (batch, length), generator=torch.Generator().manual_seed(length))
    mask = torch.ones_like(ids)
    mask[1:, :2] = 0
    lengths = {"min_new_tokens": 8, "max_new_tokens": 8}
    return model.generate(ids, attention_mask=mask, do_sample=False, pad_token_id=0, **lengths, **keywords)


@pytest.mark.parametrize(
    ("cache", "batch", "beams", "frozen"), [(None, 1, 1, False), ("static", 2, 1, True), ("static", 1, 2, False)]
)
def test_the_tokens_are_those_of_eager_mode(cache, batch, beams, frozen):
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **HEADS)).eval()
    keywords = {"batch": batch, "num_beams": beams, "cache_implementation": cache}
    expected = generated(model, 5, **keywords)
    options = {"fallback": False, "frozen": frozen}
    model.forward = torch.compile(model.forward, backend="dnnl", fullgraph=True, options=options)
    with recording() as report:
        assert torch.equal(generated(model, 5, **keywords), expected)
    kinds = {op.kind for step in report.steps for op in step.ops}
    assert ("Overwrite" in kinds) == (cache == "static")
    heads = {step.pd.desc("key").dims[1] for step in report.steps if step.work == "Attention"}
    assert heads == {HEADS["num_key_value_heads"]}
