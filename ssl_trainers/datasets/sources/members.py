"""The members of an archive form the tree that unpacking would give, with its links followed."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from ssl_trainers.datasets.sources.ignored import FileFilter
from ssl_trainers.utils.errors import UserError

MAX_EXPANSION, _ALWAYS_UNPACKED = 100, 1_000_000_000  # times an archive's size; bytes
MAX_LINKED = 1_000_000  # entries that links to folders may add
_MAX_HOPS = 40  # links in one path, as on Linux


def refuse_bomb(path: Path, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, MAX_EXPANSION * path.stat().st_size):
        raise UserError(
            f"{path} unpacks to more than {_ALWAYS_UNPACKED / 1e9:g} GB and {MAX_EXPANSION} times "
            "its size, which is past the limit. If you trust it, save it without compression."
        )


def damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is not a whole archive ({error}). Copy or download it again.")


def member_name(stored: str) -> str:
    return posixpath.normpath("/" + stored.replace("\\", "/")).lstrip("/")


@dataclass(frozen=True)
class Members:
    path: Path
    sizes: Mapping[str, int]  # of the files, by name
    links: Mapping[str, str]  # symbolic links, and their targets
    folders: Collection[str]  # need not include those that hold something
    read_file: Callable[[str, int], bytes]  # up to so many bytes, or all for −1
    labels: Mapping[str, str] = field(default_factory=dict)  # the text of each .cls file

    def read(self, member: str, most: int = -1) -> bytes:
        if member not in self.sizes:
            target = self.links.get(member, member)
            raise FileNotFoundError(f"it leads to {target}, which is no file of the archive")
        return self.read_file(member, most)

    def under(self, inner: str, file_filter: FileFilter | None) -> dict[str, str]:
        """Return each file's member by its path from `inner`. Without a filter, all count."""
        top = self._followed(inner)
        return dict(self._walk(top, file_filter)) if top in self._children else {}

    def _walk(self, top: str, file_filter: FileFilter | None) -> Iterator[tuple[str, str]]:
        room = MAX_LINKED + sum(map(len, self._children.values()))
        pending: list[tuple[str, str, tuple[str, ...]]] = [(top, "", (top,))]
        while pending:
            folder, prefix, ancestors = pending.pop()
            entries: Collection[str] = self._children[folder]
            if (room := room - len(entries)) < 0:
                raise UserError(
                    f"The links in {self.path} add more than {MAX_LINKED:,} entries, which is past "
                    "the limit. Remove those that repeat folders."
                )
            if file_filter:
                entries = file_filter.wanted(prefix, entries, partial(self._read_in, folder))
            for entry in entries:
                member = f"{folder}/{entry}" if folder else entry
                real = self._followed(member) if member in self.links else member
                if real is None:
                    if file_filter:
                        file_filter.note_broken_link(prefix + entry, self.links[member])
                    yield prefix + entry, member
                elif real in self.sizes:
                    yield prefix + entry, real
                elif real not in ancestors:  # unless a link leads back up
                    pending.append((real, f"{prefix}{entry}/", (*ancestors, real)))

    def _read_in(self, folder: str, entry: str) -> bytes:
        return self.read(self._followed(posixpath.join(folder, entry)) or entry)

    @cached_property
    def _children(self) -> dict[str, set[str]]:
        children: dict[str, set[str]] = defaultdict(set, {name: set() for name in self.folders})
        for name in (*self.sizes, *self.links, *self.folders):
            while name:
                name, _, entry = name.rpartition("/")
                if entry in children[name]:
                    break
                children[name].add(entry)
        return dict(children)

    def _followed(self, name: str) -> str | None:
        """Return the member that `name` leads to, or None. No link leads out of the archive."""
        real, rest, hops = "", name.split("/")[::-1], 0
        while rest:
            if (component := rest.pop()) == "..":
                if not real:
                    return None
                real = posixpath.dirname(real)
            elif (target := self.links.get(posixpath.join(real, component))) is not None:
                if (hops := hops + 1) > _MAX_HOPS or not target or target.startswith("/"):
                    return None
                rest += target.split("/")[::-1]
            elif component not in ("", "."):
                real = posixpath.join(real, component)
        return real if real in self.sizes or real in self._children else None
