"""The command lines of the manual. Those that show their output are run; the others take long, and are only read."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
import typer
from support.manual import ROOT, blocks, pages_with

from dnnl_runtime import config
from dnnl_runtime.cli.app import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("page", pages_with("console"), ids=lambda page: page.name)
def test_a_command_prints_what_is_shown(page, dnnl_command):
    for block in blocks(page, "console"):
        line, shown = block.removeprefix("$ dnnl ").split("\n", 1)
        outcome = dnnl_command(*shlex.split(line))
        assert outcome.status == 0, outcome.err
        assert doctest.OutputChecker().check_output(shown, outcome.out, doctest.ELLIPSIS), outcome.out


@pytest.mark.parametrize("page", pages_with("sh"), ids=lambda page: page.name)
def test_flags_problems_and_configs_exist(page):
    for line in re.findall(r"\bdnnl ([^|>#\n]*)", "".join(blocks(page, "sh"))):
        verb, *arguments = shlex.split(line)
        given = COMMANDS[verb].make_context(verb, arguments).params
        for file in given.get("files") or ():
            if " " in str(file):
                assert config.load(Path(file)).cases
        assert all((ROOT / file).exists() for file in re.findall(r"configs/[\w.]+", line))
