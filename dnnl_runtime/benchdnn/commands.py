"""Parsing a command line as benchdnn does: options apply to the problems after them, and every combination runs."""

from __future__ import annotations

import itertools
import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dnnl_runtime.benchdnn.drivers import DRIVERS
from dnnl_runtime.benchdnn.gated_mlp import GatedMlpFrontend
from dnnl_runtime.benchdnn.graphs import GraphFrontend
from dnnl_runtime.benchdnn.primitives import PrimitiveFrontend
from dnnl_runtime.benchdnn.settings import COMMON_OPTIONS, BenchdnnSettings
from dnnl_runtime.benchdnn.subject import Frontend
from dnnl_runtime.config import ConfigValue
from dnnl_runtime.config.batch import batch_words, included_file
from dnnl_runtime.config.files import Includes
from dnnl_runtime.config.values import Word
from dnnl_runtime.errors import ConfigError, suggest

MAX_PROBLEMS = 1_000_000
MAX_CHARACTERS = 64_000_000  # oneDNN's test_conv_all expands to 25,000,000 characters.

_FRONTENDS: dict[str, Frontend] = {name: PrimitiveFrontend(each) for name, each in DRIVERS.items()}
_FRONTENDS |= {"gated_mlp": GatedMlpFrontend(), "graph": GraphFrontend()}
_LACKING_DRIVERS = ("brgemm", "self", "zeropad")
_PLAIN_WORD = re.compile(r'[\w@%+=:,./*-]*(?:"[\w@%+=:,./* -]*")?')


class BenchdnnJob(NamedTuple):
    """One problem with one value for each option."""

    driver: str
    problem: ConfigValue
    options: Mapping[str, ConfigValue]
    settings: BenchdnnSettings
    mistake: str = ""
    """The error that --keep-going skipped. If set, `problem` holds the faulty word instead of a problem."""
    bad_option: str = ""
    """An invalid option that applies to this job. The job is skipped, since it would run the wrong problem."""

    @property
    def frontend(self) -> Frontend:
        return _FRONTENDS[self.driver]

    @property
    def repro(self) -> str:
        """The arguments that run only this job, quoted only where a shell requires it."""
        wanted, unwanted = self.settings.filters
        common = {"mode": self.settings.mode.upper(), "engine": self.settings.engine}
        common["cold-cache"] = self.settings.cold_cache
        own = {"impl": ",".join(wanted), "skip-impl": ",".join(unwanted)} | {k: v.raw for k, v in self.options.items()}
        words = [f"--{name}={text}" for name, text in common.items() if text not in ("C", "cpu", "none")]
        words += [f"--{self.driver}", *(f"--{name}={text}" for name, text in own.items() if text)]
        words.append(f"--case={self.problem.raw}" if self.driver == "graph" and not self.mistake else self.problem.raw)
        return " ".join(word if _PLAIN_WORD.fullmatch(word) else shlex.quote(word) for word in words)


class Group(NamedTuple):
    """One problem with the lists of option values that apply to it. Each combination of values is a job."""

    driver: str
    problem: ConfigValue
    lists: Mapping[str, Sequence[ConfigValue]]
    settings: BenchdnnSettings
    mistake: str = ""
    bad_option: str = ""

    @property
    def size(self) -> int:
        return math.prod(map(len, self.lists.values())) * self.settings.repeats_per_prb

    def jobs(self) -> Iterator[BenchdnnJob]:
        for point in itertools.product(*self.lists.values()):
            options = dict(zip(self.lists, point, strict=True))
            job = BenchdnnJob(self.driver, self.problem, options, self.settings, self.mistake, self.bad_option)
            if re.search(self.settings.match, job.repro):
                yield from itertools.repeat(job, self.settings.repeats_per_prb)


def read_commands(arguments: Sequence[str]) -> list[Group]:
    """Parse the whole command line, including its batch files, before anything runs."""
    reader = _CommandReader()
    reader.read(ConfigValue(Word(argument)) for argument in arguments if argument)
    if not reader.groups:
        raise ConfigError("there is no problem to run; try: dnnl benchdnn --matmul --dt=f32,bf16 64x128:128x32")
    return reader.groups


class _CommandReader:
    def __init__(self) -> None:
        self.groups = list[Group]()
        self._includes, self._total = Includes(MAX_CHARACTERS), 0
        self._driver, self._settings = "conv", BenchdnnSettings()
        self._lists: dict[str, list[ConfigValue]] = {}
        self._bad_options: dict[str, str] = {}
        """The invalid options that --keep-going skipped, by name. Each stays in force as long as a valid one would."""
        self._valid_problems = set[tuple[str, str]]()

    def read(self, words: Iterable[ConfigValue]) -> None:
        """Parse the words. An exceeded limit or a cycle of includes is fatal even with --keep-going."""
        for word in words:
            if file := included_file(word):
                self._include(word, file)
                continue
            with self._going_past(word):
                self._read_word(word)
            if self._total > MAX_PROBLEMS:
                count = f"{self._total:,} problems, over the limit of {MAX_PROBLEMS:,}"
                raise _as_problem(word).error(f"the lists multiply out to {count}")

    def _include(self, word: ConfigValue, file: ConfigValue) -> None:
        path = self._find(file)
        if self._settings.keep_going and not os.path.exists(path):
            self._add_mistake(word, file.error(f"there is no file {path}"))
            return
        with self._includes.entering(path, file) as text:
            self.read(batch_words(text, path))

    def _find(self, file: ConfigValue) -> Path:
        inputs = self._settings.inputs
        return self._includes.find(file, [inputs / self._driver, inputs] if inputs else [])

    @contextmanager
    def _going_past(self, word: ConfigValue) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if not self._settings.keep_going:
                raise
            self._add_mistake(word, error)
            if word.raw.startswith("-") and (name := _option_name(word.raw)) != "case":
                self._bad_options[name] = word.raw

    def _read_word(self, word: ConfigValue) -> None:
        text = re.sub(r"^-v(?=[0-9]+$)", "--verbose=", word.raw)
        if not text.startswith("-"):
            if self._driver == "graph":
                raise _as_problem(word).expected("--case=FILE")
            return self._add(_as_problem(word))
        (option, equals, given), name = text.partition("="), _option_name(text)
        value = ConfigValue(Word(given.strip()), ": ".join(filter(None, (word.key, option))), word.file)
        self._bad_options.pop(name, None)
        if name in (*_FRONTENDS, "reset") and not equals:
            self._start_over(name)
        elif name not in (*COMMON_OPTIONS, *self._frontend.option_names, *["case"] * (self._driver == "graph")):
            raise self._unknown(name, value)
        elif not equals:
            raise value.error(f"expected {option}=VALUE")
        elif name in COMMON_OPTIONS:
            self._settings = self._settings.changed(name, value)
        elif name == "case":
            self._add(value.holding(str(self._find(value.holding(given.strip('"'))))))
        else:
            self._set(name, value)

    def _start_over(self, name: str) -> None:
        """Clear the options at --reset or at the name of a driver.

        Common options survive both. The error of an unsupported driver survives --reset.
        """
        lasting = (*COMMON_OPTIONS, *_LACKING_DRIVERS) if name == "reset" else COMMON_OPTIONS
        self._lists, self._bad_options = {}, {key: word for key, word in self._bad_options.items() if key in lasting}
        if name == "reset":
            self._settings = self._settings.reset()
        else:
            self._driver = name

    @property
    def _frontend(self) -> Frontend:
        return _FRONTENDS[self._driver]

    def _set(self, name: str, value: ConfigValue) -> None:
        items = [value.holding(Word(item.strip())) for item in value.raw.replace('"', "").split(",")]
        for item in items:
            self._frontend.validate_option(name, item)
        self._lists = {**self._lists, name: items}

    def _add(self, problem: ConfigValue) -> None:
        if (self._driver, problem.raw) not in self._valid_problems:  # Batch files repeat shapes many times.
            self._frontend.validate_problem(problem)
            self._valid_problems.add((self._driver, problem.raw))
        bad_option = next(iter(self._bad_options.values()), "")
        lists = {} if bad_option else self._lists
        self.groups.append(Group(self._driver, problem, lists, self._settings, bad_option=bad_option))
        self._total += self.groups[-1].size

    def _add_mistake(self, word: ConfigValue, error: ConfigError) -> None:
        settings = replace(self._settings, match="", repeats_per_prb=1)
        self.groups.append(Group(self._driver, word, {}, settings, mistake=str(error)))
        self._total += 1

    def _unknown(self, name: str, value: ConfigValue) -> ConfigError:
        if name in _LACKING_DRIVERS:
            return value.error(f"this driver has no counterpart here; there are {', '.join(_FRONTENDS)}")
        if name == "batch":
            return value.error("expected --batch=FILE")
        known = (f"--{each}" for each in (*COMMON_OPTIONS, *self._frontend.option_names, *_FRONTENDS, "reset"))
        own = ", ".join(each for each in self._frontend.option_names if not each.startswith("attr-"))
        return value.error(f"no option of --{self._driver}, whose own are {own}{suggest(f'--{name}', known)}")


def _option_name(word: str) -> str:
    return word.partition("=")[0].lower().removeprefix("--")


def _as_problem(word: ConfigValue) -> ConfigValue:
    return word if word.key else ConfigValue(word.raw, "the problem")
