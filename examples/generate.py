"""Streams a language model's reply: python generate.py FOLDER "Why is the sky blue?"

The folder holds model.onnx and the tokenizer's files. onnxruntime-genai's builder writes one:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o FOLDER -p int4 -e cpu

The tokenizer comes from the package transformers, which needs no PyTorch for that.
"""

import argparse
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import dnnl_runtime.onnx

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("prompt")
parser.add_argument("--engine", default="cpu")
parser.add_argument("--tokens", type=int, default=500, help="the most to generate")
options = parser.parse_args()
if not (options.folder / "model.onnx").is_file():
    parser.error(f"there is no model.onnx in {options.folder}")

tokenizer = AutoTokenizer.from_pretrained(options.folder)
model = dnnl_runtime.onnx.compile(options.folder / "model.onnx", options.engine)
state, streamer = model.new_state(), TextStreamer(tokenizer, skip_special_tokens=True)

if tokenizer.chat_template:
    conversation = [{"role": "user", "content": options.prompt}]
    tokens = tokenizer.apply_chat_template(conversation, add_generation_prompt=True, return_dict=False)
else:
    tokens = tokenizer.encode(options.prompt)

for _ in range(options.tokens):
    # The state holds the keys and values of all earlier tokens, so only the new ones go in.
    positions = state.length + np.arange(len(tokens), dtype=np.int64)
    inputs = {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, positions[-1] + 1), np.int64)}
    if "position_ids" in model.inputs:
        inputs["position_ids"] = positions[np.newaxis]
    logits = model(inputs, state=state)["logits"]
    tokens = [int(logits[0, -1].argmax())]
    if tokens == [tokenizer.eos_token_id]:
        break
    streamer.put(np.array(tokens))
streamer.end()
