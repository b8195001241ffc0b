import os
import re
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

import dnnl_runtime as dnnl
import dnnl_runtime.graph
from dnnl_runtime.cli import terminal
from dnnl_runtime.config.model.ports import save_outputs
from dnnl_runtime.files import replacing

NAME = '[/bold] "a" \\N &lt; \x1b[2J\r\nforged'


def work():
    with terminal.progress(2) as advance:
        advance(1, NAME)
        terminal.show("a result")


def test_a_pipe_gets_no_bar(capsys):
    work()
    assert tuple(capsys.readouterr()) == ("a result\n", "")


def test_a_terminal_gets_a_bar_and_results_stay_in_their_pipe(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    work()
    out, err = capsys.readouterr()
    assert out == "a result\n"
    assert "50%" in err and r'[/bold] "a" \N &lt; \x1b[2J\r\nforged' in err and "\x1b[2J" not in err


def test_a_table_lines_up_wide_characters(capsys):
    terminal.show_table(["ms", "name", "impl"], [["10.5", "卷积", "[a]"], ["1", "b", "c"]], numeric=1)
    assert capsys.readouterr().out == "  ms  name  impl\n10.5  卷积  [a]\n   1  b     c\n"


def test_the_shell_completes_commands_and_flags(dnnl_command, monkeypatch):
    monkeypatch.setenv("_DNNL_COMPLETE", "complete_bash")
    for words, completed in (("dnnl conf", ["conformance"]), ("dnnl bench --eng", ["--engine"])):
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        assert dnnl_command().out.split() == completed


def test_names_stay_text_in_explanations_and_pictures():
    graph = dnnl.graph.Graph()
    x, y = (dnnl.graph.LogicalTensor(id, "f32", (2,)) for id in (0, 1))
    graph.add_op(dnnl.graph.Op(2, "ReLU", [x], [y], NAME))
    with dnnl.implementations(order="reference:*"):
        compiled = dnnl.graph.compile(graph)
    assert len(compiled.explain().splitlines()) == 3
    (label,) = re.findall(r'fillcolor=white, label="(.*)"];', compiled.to_dot())
    assert label == r"[/bold] \"a\" \\N &amp;lt; \\x1b[2J\\r\\nforged\nReLU\nreference:eltwise on cpu"


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "earlier" and os.listdir(tmp_path) == ["out"]


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    path, link = tmp_path / "out", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink() and path.read_text() == "new" and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_model_replaces_no_output_unless_all_are_written(dnnl_command):
    Path("a.npy").write_text("earlier")
    with pytest.raises(dnnl.Error, match=r"cannot write gone/b\.npy"):
        save_outputs({"a": Path("a.npy"), "b": Path("gone/b.npy")}, {"a": np.ones(2), "b": np.ones(2)})
    assert Path("a.npy").read_text() == "earlier" and os.listdir() == ["a.npy"]
