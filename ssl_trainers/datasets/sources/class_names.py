"""Class names come from the labels in a table, or from the folders that files lie in."""

import posixpath
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few

# R, pandas, NumPy, databases and spreadsheets write these for a missing value. 'Na' and 'None'
# are not listed, because they may well be classes.
MISSING = re.compile(
    r"NA|(?i:n/a|n\.a\.)|-?nan|NaN|NAN|<NA>|<missing>|NULL|null|\\N|[-–—?]"
    r"|#(N/A|NA|NV|NULL!|REF!|VALUE!|DIV/0!|NAME\?|NUM!)"
)
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)? ?%?")
_INTEGER = re.compile(r"[-+]?\d+")
_TRAINING_SPLIT = re.compile(r"train(ing)?[-_ ]?(set|data|images|\d*)", re.IGNORECASE)
_HELD_OUT_SPLIT = re.compile(
    r"(val|valid|validation|test|testing)[-_ ]?(set|data|images|\d*)", re.IGNORECASE
)


def plain_label(text: str) -> str:
    """Spell a table's label plainly: data frames may write 7 as 7.0, and NumPy as 7.0e+00."""
    number = unicodedata.normalize("NFKC", text) if text.isdecimal() else text.replace("−", "-")
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+\d\d", number) and float(number).is_integer():
        return str(int(float(number)))
    if integer := re.fullmatch(r"(-?\d+)([.,](?!000$)0+)?", number):  # 1.000 may be a thousand
        return integer[1]
    return class_name(re.sub(r"\s*\n\s*", " ", text))  # a cell that was wrapped by hand


def classes_of(labels: Sequence[str], source: object) -> list[str]:
    """Return a class for each label, or NO_CLASS where it is a mark of a missing value."""
    counts = Counter(labels)
    missing = set(filter(MISSING.fullmatch, counts))
    others = counts.keys() - missing - {NO_CLASS, "-1", "None"}
    if others and all(map(NUMBER.fullmatch, others)):  # among numbers, 'None' is no class
        missing.add("None")
    # −1 is a class where it is the opposite of 1, or one of several negative numbers.
    has_negatives = any(re.fullmatch(r"-\d+", text) for text in others)
    if others not in ({"1"}, {"+1"}) and not has_negatives:
        missing.add("-1")
    if found := [f"'{text}' ({counts[text]:,})" for text in sorted(missing & counts.keys())]:
        log.warning(
            f"In {source}, examples labelled {first_few(found)} count as unlabelled. If that is "
            "a class, give it another name."
        )
    return [NO_CLASS if label in missing else class_name(label) for label in labels]


def first_fraction(classes: Sequence[str]) -> str | None:
    """Return the first label with a fraction if all are numbers, as they are then quantities."""
    texts = [text for text in dict.fromkeys(classes) if text != NO_CLASS]
    if not all(map(NUMBER.fullmatch, texts)):
        return None
    return next((text for text in texts if not _INTEGER.fullmatch(text.rstrip(" %"))), None)


def class_name(text: str) -> str:
    """Compose accents, which macOS stores decomposed, and intern the name to save memory."""
    return sys.intern(unicodedata.normalize("NFC", text))


def classes_from_folders(names: Sequence[str], source: str, *, archive: bool) -> list[str]:
    """A file's class is its folder's path, less a top folder that merely wraps the classes."""
    folders = {posixpath.dirname(name) for name in names}
    _refuse_pooled_splits(folders, source)
    tops = {folder.partition("/")[0] for folder in folders}
    wrapper = ""
    if len(tops) == 1 and any("/" in folder for folder in folders):
        (top,) = tops
        if archive or is_split_name(top):
            wrapper = top
    classes = {folder: class_name(folder.removeprefix(wrapper).lstrip("/")) for folder in folders}
    return [classes[posixpath.dirname(name)] for name in names]


def is_split_name(name: str) -> bool:
    return bool(_TRAINING_SPLIT.fullmatch(name) or _HELD_OUT_SPLIT.fullmatch(name))


def _refuse_pooled_splits(folders: Iterable[str], source: str) -> None:
    """Apply `refuse_mixed_splits` to the subfolders of every folder, at any depth."""
    children: dict[str, set[str]] = defaultdict(set)
    for folder in folders:
        components = folder.split("/")
        for depth, component in enumerate(components):
            children["/".join(components[:depth])].add(component)
    for parent, names in sorted(children.items()):
        refuse_mixed_splits(names, posixpath.join(source, parent))


def refuse_mixed_splits(names: Iterable[str], parent: str, suffix: str = "") -> None:
    """Stop if `names`, which lie side by side in `parent`, are training and held-out splits."""
    ordered = sorted(names)
    training = [name for name in ordered if _TRAINING_SPLIT.fullmatch(name)]
    held_out = [name for name in ordered if _HELD_OUT_SPLIT.fullmatch(name)]
    if training and held_out:
        raise UserError(
            f"{parent.rstrip('/')} holds '{training[0]}' beside '{held_out[0]}', and pooling them "
            f"would leak held-out images into training. Name one of them, such as "
            f"{posixpath.join(parent, training[0])}{suffix}."
        )
