import io
import unicodedata

import pytest
from rich.cells import cell_len

from errandry.cli import render, screens


def drawn(renderable, width=80):
    console = render.new_console(io.StringIO())
    console.width = width
    console.print(renderable)
    return console.file.getvalue()


def test_no_character_that_a_terminal_obeys_gets_through():
    overrides = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    kept = set(render.clean("".join(map(chr, range(0x10000))))) - {"\n", "\t"}
    assert not [c for c in kept if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")]
    assert not [c for c in kept if unicodedata.bidirectional(c) in overrides]


@pytest.mark.parametrize("text", ["[bold red]x[/] [/oops] :smile:", "比较 👩\u200d💻 a\u200cb"])
def test_text_stays_as_it_is(text):
    assert drawn(render.block(text)) == drawn(render.line(text)) == drawn(text) == f"{text}\n"


@pytest.mark.parametrize("width", [20, 39, 40, 41, 80])
def test_a_row_is_one_line_that_fits(width):
    row = [render.line(text) for text in ("task_1", "working", "群" * 30, "比较三台\n笔记本电脑" * 20)]
    heading, line = drawn(screens.Listing(("TASK", "STATE", "CHAT", "TITLE"), [row]), width).splitlines()
    assert width - 1 <= cell_len(line) <= width
    assert heading.index("TITLE") == cell_len(line[: line.index("比")])


@pytest.mark.parametrize(("seconds", "text"), [(-3, "0s"), (5.2, "5s"), (119, "1m"), (7200, "2h"), (90_000, "1d")])
def test_spans_of_time(seconds, text):
    assert render.span(seconds) == text
