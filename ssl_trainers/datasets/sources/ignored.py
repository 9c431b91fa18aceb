"""These rules say which files under a folder are not data. They serve disks and archives alike."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from ssl_trainers.datasets.sources.file_names import is_example_name
from ssl_trainers.datasets.sources.own_outputs import is_own_folder, own_entries
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import first_few

_IGNORED = re.compile(
    r"__MACOSX|Network Trash Folder|Temporary Items|TheVolumeSettingsFolder"  # macOS
    r"|\$RECYCLE\.BIN|(?-i:RECYCLER)|System Volume Information|FOUND\.\d{3}"  # Windows
    r"|AlbumArt(Small|_\{.*\}_(Small|Large))\.jpg"  # Windows Media Player
    r"|@eaDir|@tmp|@Recycle|@Recently-Snapshot|@__thumb|@Transcode"  # Synology and QNAP
    r"|#recycle|[#~]snapshot|lost\+found|__pycache__|_vti_cnf"  # file servers and tools
    r"|.*\.lrdata|CaptureOne",  # the previews of photo editors
    re.IGNORECASE,
)
_THUMBNAILS = re.compile(r"(.*/)?(_*thumb(?:nail)?s)/[^/]+", re.IGNORECASE)


def is_ignored_name(component: str) -> bool:
    """Tell whether a file or folder is hidden, or one that other software keeps among pictures."""
    return component.startswith(".") or bool(_IGNORED.fullmatch(component))


@dataclass
class FileFilter:
    """The filter records what it leaves out of `source`, so that the user is told once."""

    source: str
    outputs: list[str] = field(default_factory=list)
    broken_links: list[str] = field(default_factory=list)

    def wanted(
        self, prefix: str, entries: Collection[str], read: Callable[[str], bytes]
    ) -> list[str]:
        """Return the entries of one folder that may be data. The source has an empty `prefix`."""
        if prefix and is_own_folder(entries):
            self.outputs.append(prefix.rstrip("/"))
            return []
        own = own_entries(entries, read)
        self.outputs += [prefix + name for name in own]
        return [name for name in entries if not (is_ignored_name(name) or name in own)]

    def note_broken_link(self, name: str, target: str) -> None:
        """Record a link, unless it is named as an example and so counts as an unreadable one."""
        if not is_example_name(name):
            self.broken_links.append(f"{name} (to {target})")

    def report(self) -> None:
        if self.outputs:
            shown = first_few(sorted(self.outputs))
            log.info(f"Passing over what ssl-trainers wrote in {self.source}: {shown}.")
        if self.broken_links:
            log.warning(
                f"These links in {self.source} lead nowhere, so any examples behind them are "
                f"missing: {first_few(sorted(self.broken_links))}. Repair or remove them."
            )


def without_thumbnails(names: Sequence[str], source: str) -> list[str]:
    """Leave out galleries' small copies, unless there is nothing else.

    `thumbs` may be a class, so it must lie beside the files that it has copies of.
    """
    matches = {name: match for name in names if (match := _THUMBNAILS.fullmatch(name))}
    if len(matches) in (0, len(names)):
        return list(names)
    filled = {posixpath.dirname(name) for name in names}
    copies = {
        name
        for name, match in matches.items()
        if match[2].lower() != "thumbs" or (match[1] or "").rstrip("/") in filled
    }
    if folders := sorted(set(map(posixpath.dirname, copies))):
        log.warning(
            f"Passing over {len(copies):,} thumbnails in {source}: {first_few(folders)}. If such a "
            "folder is a class, rename it."
        )
    return [name for name in names if name not in copies]
