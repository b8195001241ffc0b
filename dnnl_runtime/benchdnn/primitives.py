"""Running the problems of benchdnn's primitive drivers."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextlib import suppress

from dnnl_runtime import testing
from dnnl_runtime.api import Primitive, PrimitiveDesc, Stream
from dnnl_runtime.benchdnn.cold_cache import cold_launches
from dnnl_runtime.benchdnn.drivers import Driver
from dnnl_runtime.benchdnn.options import ATTRIBUTES
from dnnl_runtime.benchdnn.settings import BenchdnnSettings
from dnnl_runtime.benchdnn.subject import Runner, Skipped
from dnnl_runtime.config import ConfigValue, ProblemCase
from dnnl_runtime.config.families import FAMILIES
from dnnl_runtime.config.notation import Shape
from dnnl_runtime.config.onednn_names import Keys
from dnnl_runtime.config.request import ProblemSpec
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.config.values import Word
from dnnl_runtime.errors import InvalidArguments, Unimplemented
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.attributes import DROPOUT_MASK
from dnnl_runtime.testing.execution import bind

# Batch files combine these keys with types that do not support them, so such invalid problems are skipped.
_SKIPPED_IF_INVALID = {"in_place", "zero_points"}


class PrimitiveFrontend:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._family = driver, FAMILIES[driver.op]
        self._options = {**driver.options, **ATTRIBUTES}
        self.option_names = self._options.keys()

    def validate_option(self, name: str, value: ConfigValue) -> None:
        with suppress(Unimplemented), value.blamed():  # An unsupported value is reported later, for each problem.
            for key, text in self._translated(name, value.raw).items():
                if not key.startswith("_"):
                    if (known := self._family.keys.get(key.partition(".")[0])) is None:
                        raise value.error(f"{value.raw} asks for {key}, which {self._driver.op} does not have")
                    known.read(value.holding(Word(text)))

    def validate_problem(self, problem: ConfigValue) -> None:
        with problem.blamed():
            self._family.notation.parse(Shape.parse(problem.raw).text)

    def subject(
        self, problem: ConfigValue, options: Mapping[str, ConfigValue], settings: BenchdnnSettings
    ) -> PrimitiveSubject:
        keys = {"shape": Shape.parse(problem.raw).text, "engine": settings.engine}
        for name in self._options:
            keys |= self._translated(name, options[name].raw if name in options else "")
        try:
            values = {name: ConfigValue(Word(text), name) for name, text in self._driver.settle(keys).items()}
            op = keys.get("_op", self._driver.op)
            request = ProblemSpec(op, {name: each for name, each in values.items() if name[0] != "_"})
            testing.require_memory(request.tensors, to_check="c" in settings.mode)
            case = ProblemCase(request.label, "", RuntimeSettings.read(ConfigValue(values)), request)
            return PrimitiveSubject(case, settings, keys.get("_dropout_tag"))
        except Unimplemented:
            if keys.get("algorithm") == "winograd":
                raise Skipped("Case not supported: no implementation has Winograd's algorithm for it") from None
            raise
        except InvalidArguments as error:
            if self._driver.skips_invalid or keys.keys() & _SKIPPED_IF_INVALID:
                raise Skipped(f"Invalid case: {error}") from None
            raise

    def _translated(self, name: str, text: str) -> Keys:
        """Translate an option's value into keys. An empty value means the driver's default."""
        text = text or self._driver.defaults.get(name, "")
        try:
            return self._options[name](text) if text else {}
        except Unimplemented as lack:
            raise Unimplemented(f"--{name}={text}: {lack}") from None


class PrimitiveSubject:
    def __init__(self, case: ProblemCase, settings: BenchdnnSettings, dropout_tag: str | None) -> None:
        pd: PrimitiveDesc | None = case.describe()
        while pd and not settings.admits(pd.impl):
            pd = pd.next_impl()
        if pd is None:
            raise Skipped("Skip-impl option hit")
        if dropout_tag and not (mask := pd.arguments[DROPOUT_MASK]).same_layout(
            MemoryDesc(mask.dims, mask.dtype, dropout_tag)
        ):
            raise Unimplemented(f"the mask of dropout is laid out like dst here, as {mask}, and not as {dropout_tag}")
        self._pd, self._conditions = pd, case.conditions(pd)
        self.stream, self.impl, self.flops = Stream(pd.engine), pd.impl, pd.flops

    def compile(self) -> None:
        Primitive(self._pd)

    def runner(self, cold_cache: str = "none") -> Runner:
        execution = bind(self._pd, **self._conditions)
        memories, turns = execution.memories, itertools.cycle(cold_launches(self._pd, execution, cold_cache))
        written = {name: memories[name] for name in self._pd.outputs}
        output_bytes = sum(memory.desc.nbytes for memory in written.values())
        return Runner(
            run=lambda stream: stream.submit(next(turns)),
            outputs=lambda: {name: memory.numpy() for name, memory in written.items()},
            input_bytes=sum(memory.desc.nbytes for memory in memories.values()) - output_bytes,
            output_bytes=output_bytes,
        )

    def check(self) -> testing.Verdict:
        return testing.check(self._pd, **self._conditions)
