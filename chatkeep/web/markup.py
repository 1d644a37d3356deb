"""A reply's Markdown as HTML in which nothing runs and nothing loads."""

from html import escape
from typing import Any

from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

_LONGEST = 200_000  # Anything longer is shown as plain text, which is always quick.
_LONGEST_CODE = 20_000
_LINK = 'target="_blank" rel="noopener noreferrer"'


def _coloured(code: str, language: str, attributes: str) -> str:
    """An empty result makes the parser escape the code itself."""
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return highlight(code, lexer, HtmlFormatter(nowrap=True)) if len(code) < _LONGEST_CODE else ""


def _link(renderer: Any, tokens: Any, index: int, *rest: Any) -> str:
    return f'<a href="{escape(tokens[index].attrGet("href"))}" {_LINK}>'


def _image(renderer: Any, tokens: Any, index: int, *rest: Any) -> str:
    """Loading it would tell its host that the message was read, so it becomes a link."""
    address = escape(tokens[index].attrGet("src"))
    return f'<a href="{address}" {_LINK}>{escape(tokens[index].content) or address}</a>'


def _cell(renderer: Any, tokens: Any, index: int, *rest: Any) -> str:
    """The page allows no inline style, so alignment is a class."""
    alignment = str(tokens[index].attrGet("style") or "").removeprefix("text-align:")
    return f'<{tokens[index].tag} class="{escape(alignment)}">'


_parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "highlight": _coloured})
_parser.enable(["table", "strikethrough"])
for _name, _rule in {
    "link_open": _link,
    "image": _image,
    "th_open": _cell,
    "td_open": _cell,
}.items():
    _parser.add_render_rule(_name, _rule)


def as_html(markdown: str) -> str:
    if len(markdown) > _LONGEST:
        return f"<pre><code>{escape(markdown)}</code></pre>"
    return str(_parser.render(markdown))
