"""Reading a command line as benchdnn does: options hold for the problems after them, and lists multiply out."""

from __future__ import annotations

import itertools
import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dnnl_runtime.benchdnn.drivers import DRIVERS
from dnnl_runtime.benchdnn.graphs import GraphFrontend
from dnnl_runtime.benchdnn.primitives import PrimitiveFrontend
from dnnl_runtime.benchdnn.settings import COMMON_OPTIONS, BenchdnnSettings
from dnnl_runtime.benchdnn.subject import Frontend
from dnnl_runtime.config import ConfigValue
from dnnl_runtime.config.batch import expanded
from dnnl_runtime.config.files import Includes
from dnnl_runtime.config.values import Word
from dnnl_runtime.errors import ConfigError, suggest

MAX_PROBLEMS = 1_000_000

_FRONTENDS: dict[str, Frontend] = {name: PrimitiveFrontend(each) for name, each in DRIVERS.items()}
_FRONTENDS["graph"] = GraphFrontend()
_LACKING_DRIVERS = ("brgemm", "gated_mlp", "self", "zeropad")
_PLAIN_WORD = re.compile(r'[\w@%+=:,./*-]*(?:"[\w@%+=:,./* -]*")?')


class BenchdnnJob(NamedTuple):
    """One problem with one value for each option."""

    driver: str
    problem: ConfigValue
    options: Mapping[str, ConfigValue]
    settings: BenchdnnSettings

    @property
    def frontend(self) -> Frontend:
        return _FRONTENDS[self.driver]

    @property
    def repro(self) -> str:
        """The arguments that run it alone, quoted only where a shell would do harm."""
        wanted, unwanted = self.settings.filters
        common = {"mode": self.settings.mode.upper(), "engine": self.settings.engine}
        own = {"impl": ",".join(wanted), "skip-impl": ",".join(unwanted)} | {k: v.raw for k, v in self.options.items()}
        words = [f"--{name}={text}" for name, text in common.items() if text not in ("C", "cpu")]
        words += [f"--{self.driver}", *(f"--{name}={text}" for name, text in own.items() if text)]
        words.append(f"--case={self.problem.raw}" if self.driver == "graph" else self.problem.raw)
        return " ".join(word if _PLAIN_WORD.fullmatch(word) else shlex.quote(word) for word in words)


class Group(NamedTuple):
    """One problem with the lists that were in force."""

    driver: str
    problem: ConfigValue
    lists: Mapping[str, Sequence[ConfigValue]]
    settings: BenchdnnSettings

    @property
    def size(self) -> int:
        return math.prod(map(len, self.lists.values())) * self.settings.repeats_per_prb

    def jobs(self) -> Iterator[BenchdnnJob]:
        for point in itertools.product(*self.lists.values()):
            job = BenchdnnJob(self.driver, self.problem, dict(zip(self.lists, point, strict=True)), self.settings)
            if re.search(self.settings.match, job.repro):
                yield from itertools.repeat(job, self.settings.repeats_per_prb)


def read_commands(arguments: Sequence[str]) -> list[Group]:
    """All of it, batch files included, before anything runs."""
    reader = _CommandReader()
    for word in expanded((ConfigValue(Word(argument)) for argument in arguments if argument), reader.includes):
        reader.read(word)
    if not reader.groups:
        raise ConfigError("there is no problem to run; try: dnnl benchdnn --matmul --dt=f32,bf16 64x128:128x32")
    return reader.groups


class _CommandReader:
    def __init__(self) -> None:
        self.includes, self.groups = Includes(), list[Group]()
        self._driver, self._settings, self._total = "conv", BenchdnnSettings(), 0
        self._lists: dict[str, list[ConfigValue]] = {}

    def read(self, word: ConfigValue) -> None:
        text = re.sub(r"^-v(?=[0-9]+$)", "--verbose=", word.raw)
        if not text.startswith("-"):
            problem = word if word.key else ConfigValue(word.raw, "the problem")
            if self._driver == "graph":
                raise problem.expected("--case=FILE")
            return self._add(problem)
        option, equals, given = text.partition("=")
        name = option.lower().removeprefix("--")
        value = ConfigValue(Word(given.strip()), ": ".join(filter(None, (word.key, option))), word.file)
        if name in (*_FRONTENDS, "reset") and not equals:
            self._driver, self._lists = self._driver if name == "reset" else name, {}
            self._settings = self._settings.reset() if name == "reset" else self._settings
        elif name not in (*COMMON_OPTIONS, *self._frontend.option_names, *["case"] * (self._driver == "graph")):
            raise self._unknown(name, value)
        elif not equals:
            raise value.error(f"expected {option}=VALUE")
        elif name in COMMON_OPTIONS:
            self._settings = self._settings.changed(name, value)
        elif name == "case":
            self._add(value.holding(str(self.includes.find(value.holding(given.strip('"'))))))
        else:
            self._set(name, value)

    @property
    def _frontend(self) -> Frontend:
        return _FRONTENDS[self._driver]

    def _set(self, name: str, value: ConfigValue) -> None:
        items = [value.holding(Word(item.strip())) for item in value.raw.replace('"', "").split(",")]
        for item in items:
            self._frontend.validate_option(name, item)
        self._lists = {**self._lists, name: items}

    def _add(self, problem: ConfigValue) -> None:
        self._frontend.validate_problem(problem)
        self.groups.append(Group(self._driver, problem, self._lists, self._settings))
        self._total += self.groups[-1].size
        if self._total > MAX_PROBLEMS:
            raise problem.error(
                f"the lists multiply out to {self._total:,} problems, over the limit of {MAX_PROBLEMS:,}"
            )

    def _unknown(self, name: str, value: ConfigValue) -> ConfigError:
        if name in _LACKING_DRIVERS:
            return value.error(f"this driver has no counterpart here; there are {', '.join(_FRONTENDS)}")
        if name == "batch":
            return value.error("expected --batch=FILE")
        known = (f"--{each}" for each in (*COMMON_OPTIONS, *self._frontend.option_names, *_FRONTENDS, "reset"))
        own = ", ".join(each for each in self._frontend.option_names if not each.startswith("attr-"))
        return value.error(f"no option of --{self._driver}, whose own are {own}{suggest(f'--{name}', known)}")
