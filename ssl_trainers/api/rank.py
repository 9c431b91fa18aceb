"""`rank` scores how well embeddings retrieve each query's identity from a gallery."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from ssl_trainers.core.config.keywords import RankKeywords
from ssl_trainers.core.config.settings import Settings, setting
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.datasets.embeddings import Embeddings, read_embeddings
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.metrics.excluders import (
    CAMERA_EXCLUDERS,
    ExcluderName,
    excluder,
    identities_and_cameras,
    numbered,
)
from ssl_trainers.metrics.ranking import MetricName, Ranking, cluster_agreement, rank_gallery
from ssl_trainers.report.plots.neighbours import plot_matches
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike, absolute, write_json


class RankSettings(Settings):
    metric: MetricName | None = setting(
        None, "the distance; by default that of the run, or else euclidean"
    )
    excluder: ExcluderName | None = setting(
        None, "matches to ignore; by default diagonal if both files have one root, else none"
    )
    use_market_ap: bool = setting(False, "report Market-1501's variant of AP as mAP")
    nmi: bool = setting(True, "also cluster the queries, which is slow for thousands of identities")


def rank(
    query: PathLike,
    gallery: PathLike,
    out: PathLike,
    *,
    query_data: PathLike | None = None,
    gallery_data: PathLike | None = None,
    image_root: PathLike | None = None,
    **settings: Unpack[RankKeywords],
) -> dict[str, Any]:
    """Rank the embeddings of `gallery` for each of `query`. Returns `out`/results.json.

    `query_data` and `gallery_data` are the manifests of files that hold only `emb`.
    """
    options = RankSettings.parse(settings)
    folder = results_folder(out, "rank", [query, gallery, query_data, gallery_data, image_root])
    queries = _open(query, query_data, image_root, options.excluder)
    entries = _open(gallery, gallery_data, image_root, options.excluder)
    if queries.vectors.shape[1] != entries.vectors.shape[1]:
        raise UserError(
            f"{query} has {queries.vectors.shape[1]} values per image, and {gallery} has "
            f"{entries.vectors.shape[1]}. Embed both with the same run and layer."
        )
    metric = RankSettings.fields()["metric"].parse(options.metric or queries.metric or "euclidean")
    rule = options.excluder or ("diagonal" if queries.root == entries.root else "none")
    query_ids, gallery_ids = _identities(queries, entries)
    excluded = excluder(rule, _paths(queries), _paths(entries))
    with ThreadPoolExecutor(1) as pool:  # clustering takes about as long as ranking
        nmi, labelled = None, query_ids >= 0
        if options.nmi and len(np.unique(query_ids[labelled])) > 1:
            vectors = queries.vectors[labelled]
            nmi = pool.submit(cluster_agreement, vectors, query_ids[labelled], metric)
        ranking = rank_gallery(
            queries.vectors, query_ids, entries.vectors, gallery_ids, metric, excluded
        )

    results: dict[str, Any] = {"mAP": None, "CMC": None}
    if ranking.matched.any():
        results = ranking.scores()
        results |= {"standard_mAP": results["mAP"]}
        results["mAP"] = results["market_mAP" if options.use_market_ap else "standard_mAP"]
    if nmi:
        results["nmi"] = nmi.result()
    _warn_of_unmatched(queries, entries, ranking, rule)
    closest = ranking.distances[ranking.nearest[:, 0] >= 0, 0]
    aps = ranking.market_ap if options.use_market_ap else ranking.ap
    results |= {
        "nearest_distance": float(closest.mean()) if len(closest) else None,
        "queries": len(query_ids),
        "queries_without_match": int(np.sum(~ranking.matched)),
        "gallery": len(gallery_ids),
        "metric": metric,
        "excluder": rule,
        "aps": [None if np.isnan(ap) else float(ap) for ap in aps],
    }
    write_json(folder / "matches.json", _matches(queries, entries, ranking))
    write_json(folder / "results.json", results)
    _draw(folder / "matches.png", queries, entries, ranking)
    return results


def _open(
    file: PathLike, manifest: PathLike | None, image_root: PathLike | None, rule: str | None
) -> Embeddings:
    found = read_embeddings(file)
    found = found.described_by(manifest) if manifest else found
    found = replace(found, image_root=absolute(image_root) or found.image_root)
    if rule in CAMERA_EXCLUDERS and found.paths is None:
        raise UserError(
            f"{file} holds no paths, which --excluder {rule} reads. Give its manifest as "
            "--query-data or --gallery-data."
        )
    if rule in CAMERA_EXCLUDERS and found.identities is None:  # a flat folder, as published
        views = identities_and_cameras(rule, _paths(found))
        return replace(found, identities=[identity for identity, _ in views])
    return found


def _paths(embeddings: Embeddings) -> list[str]:
    return list(embeddings.paths or map(str, range(len(embeddings.vectors))))


def _identities(*sides: Embeddings) -> list[np.ndarray]:
    """Number the identities, with −1 for none. Spreadsheets drop leading zeros, so 007 is 7."""
    texts = (side.identities or [NO_CLASS] * len(side.vectors) for side in sides)
    plain = ([str(int(text)) if text.isdecimal() else text for text in each] for each in texts)
    return [numbers - 1 for numbers in numbered([NO_CLASS], *plain)[1:]]


def _warn_of_unmatched(
    queries: Embeddings, gallery: Embeddings, ranking: Ranking, rule: str
) -> None:
    if bare := [os.fspath(side.file) for side in (queries, gallery) if side.identities is None]:
        log.warning(
            f"No identities in {' or '.join(dict.fromkeys(bare))}, so there is no mAP. If a "
            "manifest has them, give it as --query-data or --gallery-data."
        )
        return
    query_ids, gallery_ids = _identities(queries, gallery)
    paths, is_present = _paths(queries), np.isin(query_ids, gallery_ids) & (query_ids >= 0)
    removed = "their own image" if rule == "diagonal" else "same-camera matches and junk"
    reasons = {
        "have no match in the gallery": ~is_present,
        f"lose every match to --excluder {rule}, which removes {removed}": is_present,
    }
    for reason, applies in reasons.items():
        if len(rows := np.flatnonzero(applies & ~ranking.matched)):
            log.warning(
                f"{len(rows):,} of {len(paths):,} queries {reason}, and are left out of the "
                f"scores: {first_few([paths[row] for row in rows])}."
            )
    if rule in CAMERA_EXCLUDERS and is_present.any() and not ranking.matched.any():
        log.warning("If the images are all from one camera, leave out --excluder.")


def _matches(queries: Embeddings, gallery: Embeddings, ranking: Ranking) -> list[dict[str, Any]]:
    names = _paths(gallery)
    return [
        {
            "query": path,
            "nearest": [names[position] for position in nearest if position >= 0],
            "distances": [float(f"{d:.6g}") for d in distances[nearest >= 0]],
        }
        for path, nearest, distances in zip(
            _paths(queries), ranking.nearest, ranking.distances, strict=True
        )
    ]


def _draw(path: Path, queries: Embeddings, gallery: Embeddings, ranking: Ranking) -> None:
    path.unlink(missing_ok=True)  # an earlier ranking's
    try:
        plot_matches(path, queries, gallery, ranking.nearest, _identities(queries, gallery))
    except UserError as error:
        log.info(f"No picture of the matches. {error}")
