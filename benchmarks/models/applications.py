"""Packages that use ONNX Runtime, run unchanged with it and with our `InferenceSession` in its place."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.models import runtimes, shipped

_SENTENCES = (
    "The quick brown fox jumps over the lazy dog.",
    "Printing differs from most arts and crafts, if not from all.",
    "Call me at 7:45, please!",
)
_PAGES = (900, 200), (1100, 420), (840, 640)
_VAD_RATE = 16_000


def report() -> bool:
    """Each side runs in a process of its own, since the packages bind the class when they are imported."""
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = (_results(Path(folder), side) for side in ("theirs", "ours"))
    is_sound = True
    for package, (want, _) in theirs.items():
        got, sessions = ours[package]
        fault = "" if sessions else "no session of ours was used"
        fault = fault or (_audio_fault(got, want) if package == "piper-tts" else _fault(got, want))
        print(f"{package:21} {sessions} sessions  {fault or 'passed'}")
        is_sound &= not fault
    return is_sound


def _fault(got: list[Any], want: list[Any]) -> str:
    if not all(want):
        return f"ONNX Runtime's result is empty: {want}"
    return "" if got == want else f"got {got}, expected {want}"


def _audio_fault(got: list[np.ndarray], want: list[np.ndarray]) -> str:
    if (lengths := [*map(len, got)]) != [*map(len, want)]:
        return f"the sentences have {lengths} samples, expected {[*map(len, want)]}"
    error = max(runtimes.distance(ours, theirs.astype(float)) for ours, theirs in zip(got, want, strict=True))
    steps = np.abs(np.concatenate(got).astype(int) - np.concatenate(want)).max()
    print(f"The audio differs by {error:.1e} in relative norm, and by up to {steps} of 32,767 steps.")
    return "" if error <= shipped.PIPER_TOLERANCE else f"the limit is {shipped.PIPER_TOLERANCE:.0e}"


def _results(folder: Path, side: str) -> dict[str, tuple[Any, int]]:
    subprocess.run([sys.executable, "-m", __name__, folder, side], check=True)
    return pickle.loads((folder / side).read_bytes())


def _text() -> list[Any]:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    reader, pages = RapidOCR(), []
    for count, size in enumerate(_PAGES, 1):
        page = Image.new("RGB", size, "white")
        ImageDraw.Draw(page).text((30, 40), "\n\n".join(_SENTENCES[:count]), "black", ImageFont.load_default(28))
        pages.append([(box, text) for box, text, _ in reader(np.asarray(page))[0]])
    return pages


def _speech() -> list[np.ndarray]:
    from piper import PiperVoice, SynthesisConfig

    repository, file = shipped.PIPER_VOICE
    voice = PiperVoice.load(shipped.downloaded(repository, file), shipped.downloaded(repository, f"{file}.json"))
    chunks = voice.synthesize(" ".join(_SENTENCES), SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
    return [chunk.audio_int16_array for chunk in chunks]


def _segments(sentences: list[np.ndarray]) -> list[Any]:
    """With each of the package's three models, in the sentences with a second of silence around each."""
    import silero_vad
    import torch

    silence = np.zeros(rate := 22_050)
    joined = np.concatenate([part for each in sentences for part in (silence, each / 32_768)] + [silence])
    audio = np.interp(np.arange(0, len(joined), rate / _VAD_RATE), np.arange(len(joined)), joined).astype(np.float32)
    models = (silero_vad.load_silero_vad(onnx=True, opset_version=opset) for opset in (16, 15))
    found = [silero_vad.get_speech_timestamps(torch.from_numpy(audio), model) for model in models]
    return [*found, silero_vad.get_speech_timestamps_sequence(audio, silero_vad.load_silero_vad(sequence=True))]


def _run(folder: Path, side: str) -> None:
    import onnxruntime

    import dnnl_runtime.onnx

    sessions = []

    class Counted(dnnl_runtime.onnx.InferenceSession):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords)
            sessions.append(self)

    if side == "ours":
        onnxruntime.InferenceSession = Counted

    def heard() -> list[np.ndarray]:
        """Both sides listen to the speech that ONNX Runtime made."""
        return (results if side == "theirs" else pickle.loads((folder / "theirs").read_bytes()))["piper-tts"][0]

    results: dict[str, tuple[Any, int]] = {}
    tasks = {"rapidocr-onnxruntime": _text, "piper-tts": _speech, "silero-vad": lambda: _segments(heard())}
    for package, task in tasks.items():
        sessions.clear()
        results[package] = task(), len(sessions)
    (folder / side).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    _run(Path(sys.argv[1]), sys.argv[2])
