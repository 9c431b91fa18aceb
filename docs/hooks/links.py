"""This MkDocs hook makes the links that work in the repository work on the site too.

The README becomes the home page, and each file outside docs/ that a page links to gets a page.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=]\()(?!https?:)[^)#\s]+")
_origins = {}  # the path in the repository of each page that docs/ lacks


def on_config(config):
    config.mdx_configs.setdefault("toc", {})["slugify"] = _github_anchor


def on_files(files, config):
    texts = [(f"docs/{page.src_uri}", page.content_string) for page in files.documentation_pages()]
    _origins.clear()
    for origin, text in texts:  # The list grows, since the README has links too.
        for path in (_resolved(origin, link) for link in LINK.findall(text)):
            if not path.startswith("docs/") and _on_site(path) not in _origins:
                _origins[_on_site(path)] = path
                texts.append((path, _as_markdown(path)))
                files.append(File.generated(config, _on_site(path), content=texts[-1][1]))


def on_page_markdown(markdown, page, **_):
    here = page.file.src_uri
    origin, folder = _origins.get(here, f"docs/{here}"), posixpath.dirname(here) or "."
    return LINK.sub(
        lambda link: posixpath.relpath(_on_site(_resolved(origin, link[0])), folder), markdown
    )


def _github_anchor(heading, separator):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", separator)


def _resolved(origin, link):
    return posixpath.normpath(posixpath.join(posixpath.dirname(origin), link))


def _on_site(path):
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "index.md" if path == "README.md" else f"source/{path.removesuffix('.md')}.md"


def _as_markdown(path):
    text = (ROOT / path).read_text(encoding="utf-8")
    language = "python" if path.endswith(".py") else "text"
    return text if path.endswith(".md") else f"# `{path}`\n\n````{language}\n{text}````\n"
