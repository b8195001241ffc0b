import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import config


def shapes(path):
    cases = config.load_batch(config.ConfigValue("softmax", "--op"), path).cases
    return [(case.label.removeprefix("softmax "), case.name) for case in cases]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_comments_names_and_joined_lines(tmp_path, encoding, newline):
    text = '1x2 # 9x9\n\n\t3x4_n"two words #1"  5x6nbare\n#9x9\n7x\\\n  8'
    (tmp_path / "list").write_text(text, encoding=encoding, newline=newline)
    assert shapes(tmp_path / "list") == [("1x2", ""), ("3x4", "two words #1"), ("5x6", "bare"), ("7x8", "")]


def test_paths_are_relative_to_the_file_that_holds_them(tmp_path):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/outer").write_text("1x2 --batch=inner --batch=inner")
    (tmp_path / "lists/inner").write_text("3x4")
    (tmp_path / "c.toml").write_text("[[problem]]\nop = 'softmax'\nbatch = 'lists/outer'")
    assert [case.label[-3:] for case in config.load(tmp_path / "c.toml").cases] == ["1x2", "3x4", "3x4"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "holds no shapes"),
        ("1x2\n\n3y4", "list: line 3: cannot read '3y4'"),
        ("--dt=f16 1x2", "list: line 1: expected a shape or --batch=FILE, got '--dt=f16'"),
        ("--batch=lisp", "line 1: cannot read .*lisp.*did you mean 'list'"),
        ("1x2 --batch=./list", "the includes form a cycle"),
        ("1x\\", "ends in a backslash"),
        ("1x2\n" * 10_001, "more than the limit of 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes(tmp_path, text, message):
    (tmp_path / "list").write_text(text)
    with pytest.raises(dnnl.ConfigError, match=message):
        shapes(tmp_path / "list")


def test_includes_that_multiply_are_cut_short(tmp_path):
    for depth in range(12):
        (tmp_path / str(depth)).write_text(f"--batch={depth + 1}\n" * 50)
    (tmp_path / "12").write_text("")
    with pytest.raises(dnnl.ConfigError, match="more than the limit"):
        shapes(tmp_path / "0")
