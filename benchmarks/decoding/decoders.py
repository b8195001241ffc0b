"""One sequence on each runtime. Each imports only its own."""

from __future__ import annotations

import ctypes
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ROOM = 2304
"""The tokens for which the peers allocate their caches."""


class Decoder(ABC):
    length = 0

    @abstractmethod
    def feed(self, tokens: Sequence[int]) -> Any:
        """Run the model on further tokens, as far as their logits."""

    @abstractmethod
    def rewind(self, length: int) -> None: ...

    def inputs(self, tokens: Sequence[int]) -> dict[str, np.ndarray]:
        self.length += len(tokens)
        return {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, self.length), np.int64)}


class WithState(Decoder):
    def __init__(self, path: Path | bytes, engine: str = "cpu") -> None:
        import dnnl_runtime.onnx

        self.model = dnnl_runtime.onnx.compile(path, engine, fallback=False)
        self.state = self.model.new_state()

    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        return self.model(self.inputs(tokens), state=self.state)["logits"]

    def rewind(self, length: int) -> None:
        if length:
            self.state.trim(length)
        else:
            self.state = self.model.new_state()
        self.length = length


class WithArrays(Decoder):
    """The caches go in and out as arrays."""

    def __init__(self, session: Any, path: Path) -> None:
        decoder = json.loads(path.with_name("genai_config.json").read_text())["model"]["decoder"]
        empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
        self._run: Callable[[None, Mapping[str, np.ndarray]], list[np.ndarray]] = session.run
        self._past = {each.name: empty for each in session.get_inputs()[2:]}

    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        logits, *present = self._run(None, self.inputs(tokens) | self._past)
        self._past = dict(zip(self._past, present, strict=True))
        return logits

    def rewind(self, length: int) -> None:
        self._past, self.length = {name: each[:, :, :length].copy() for name, each in self._past.items()}, length


def onnxruntime_session(path: Path, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class GenAi(Decoder):
    def __init__(self, path: Path, threads: int) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(path.parent))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self._model = genai.Model(config)
        parameters = genai.GeneratorParams(self._model)
        parameters.set_search_options(max_length=ROOM)
        self._generator = genai.Generator(self._model, parameters)

    def feed(self, tokens: Sequence[int]) -> None:
        self._generator.append_tokens(np.array(tokens, np.int32))

    def rewind(self, length: int) -> None:
        self._generator.rewind_to(length)


class LlamaCpp(Decoder):
    """It works out the logits of the last token alone, and keeps its cache in f16."""

    def __init__(self, path: Path, threads: int, *, flash_attention: bool) -> None:
        import llama_cpp
        from llama_cpp._logger import set_verbose

        set_verbose(False)
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx, parameters.n_threads, parameters.n_threads_batch = ROOM, threads, threads
        parameters.flash_attn_type = int(flash_attention)
        self._library, self._context = llama_cpp, llama_cpp.llama_init_from_model(model, parameters)

    def feed(self, tokens: Sequence[int]) -> None:
        array = (ctypes.c_int32 * len(tokens))(*tokens)
        if code := self._library.llama_decode(self._context, self._library.llama_batch_get_one(array, len(tokens))):
            raise RuntimeError(f"llama_decode returned {code}")

    def rewind(self, length: int) -> None:
        self._library.llama_memory_seq_rm(self._library.llama_get_memory(self._context), 0, length, -1)
