"""This MkDocs hook completes the reference pages from the parsers and the docstrings."""

import ast
import dataclasses
import html
import importlib
import inspect
import json
import re
import textwrap
from argparse import SUPPRESS
from contextlib import suppress
from pathlib import Path

import ssl_trainers
from ssl_trainers.cli.flags import add_settings
from ssl_trainers.cli.main import COMMANDS
from ssl_trainers.cli.parser import Parser
from ssl_trainers.trainers.registry import METHODS

# It lists the members of classes that users may rely on.
PUBLIC = Path(__file__).parents[2] / "tests" / "stored" / "public.json"


class _Declared(Exception):
    """A command has declared all its flags, and is about to read their values."""


class _ListingParser(Parser):
    def given(self, arguments):
        raise _Declared

    def flags(self):
        """Return the placeholder and help of each flag, by the title of its group."""
        return {
            group.title: {
                (one.option_strings or [one.metavar])[0]: (
                    one.option_strings and one.metavar,
                    one.help.replace("%%", "%"),
                )
                for one in group._group_actions
                if one.help != SUPPRESS and one.dest != "help"
            }
            for group in self._action_groups
        }


def on_page_markdown(markdown, page, **_):
    writers = {"commands.md": _commands, "settings.md": _settings, "functions.md": _functions}
    writer = writers.get(page.file.src_uri)
    return "\n\n".join([markdown, *writer()]) if writer else markdown


def _commands():
    for name, summary in COMMANDS.items():
        parser = _parser_of(name, "--help")
        yield f"## {name}\n\n{_sentence(summary)}\n\n```text\n{parser.usage}\n```"
        yield from _tables(parser.flags())


def _settings():
    shared = _ListingParser("ssl-trainers train")
    add_settings(shared, ssl_trainers.Config)
    yield "## Settings that all methods share"
    yield from _tables(shared.flags())
    listed = _ungrouped(shared) | _ungrouped(_parser_of("train", "--help"))
    for name in METHODS:
        parser = _parser_of("train", name)
        own = {flag: row for flag, row in _ungrouped(parser).items() if row != listed.get(flag)}
        yield f"## {name}\n\n{parser.description}"
        yield from _tables({"its own settings and defaults": own})


def _functions():
    public = json.loads(PUBLIC.read_text())
    values = {name: getattr(ssl_trainers, name) for name in ssl_trainers.__all__}
    sections = {"Commands": [], "Classes": [], "Building blocks": [], "Exceptions": []}
    for name, value in sorted(values.items()):
        if isinstance(value, type):
            section = "Exceptions" if issubclass(value, BaseException) else "Classes"
        else:
            section = "Commands" if ".api." in value.__module__ else "Building blocks"
        sections[section] += [f"### `{name}`", _described(value)]
        for member in (key.split(".")[1] for key in public if key.startswith(f"{name}.")):
            sections[section] += [f"#### `{name}.{member}`", _described(getattr(value, member))]
    for title, paragraphs in sections.items():
        yield from (f"## {title}", *paragraphs)


def _parser_of(command, *arguments):
    parser = _ListingParser(f"ssl-trainers {command}")
    with suppress(_Declared):
        importlib.import_module(f"ssl_trainers.cli.{command}").run(parser, list(arguments))
    return parser


def _ungrouped(parser):
    return {flag: row for group in parser.flags().values() for flag, row in group.items()}


def _tables(groups):
    for title, flags in groups.items():
        rows = [
            f"| `{flag}` | {_cell(placeholder or '')} | {_cell(purpose)} |"
            for flag, (placeholder, purpose) in flags.items()
        ]
        if rows:
            yield f"**{_sentence(title)}**"
            yield "\n".join(["| Flag | Value | Meaning |", "|---|---|---|", *rows])


def _described(value):
    """Return the declaration as the source spells it, with a dataclass's fields, and the text."""
    source = textwrap.dedent(inspect.getsource(value))
    node, lines = ast.parse(source).body[0], source.splitlines()
    shown = lines[node.lineno - 1 : node.body[0].lineno - 1]
    if dataclasses.is_dataclass(value) and not issubclass(value, ssl_trainers.Config):
        for field in (one for one in node.body if isinstance(one, ast.AnnAssign)):
            shown += lines[field.lineno - 1 : field.end_lineno]
    return "\n".join(["```python", *shown, "```", "", inspect.cleandoc(value.__doc__ or "")])


def _sentence(text):
    return f"{text[0].upper()}{text[1:]}."


def _cell(text):
    """Help is plain text, so escape what Markdown would act on."""
    return re.sub(r"([|*_\[\]\\])", r"\\\1", html.escape(text, quote=False))
