"""These losses pull an identity's embeddings together. Each returns its terms, to be averaged."""

from typing import Literal

import numpy as np

from ssl_trainers.losses.distances import Pairs
from ssl_trainers.losses.mining import FAR, Terms
from ssl_trainers.utils.deferred import Tensor, ops

Margin = float | Literal["soft", "none"]

CONTRASTIVE_ROWS, CONTRASTIVE_EPSILON = 8, 1e-5
_CONTRASTED = ((0, 1), (6, 7), (4, 3), (2, 5))  # in each eight rows: two identities of four
_LENGTH_PENALTY = 5e-4
_TAN_SQUARED = 1.0  # of the angular loss's 45°


def triplet_loss(mined: Terms, margin: Margin) -> Terms:
    """Apply the margin to d_ap − d_an: a hinge for a number, softplus for soft, else nothing."""
    z = mined.values
    if isinstance(margin, str):
        return Terms(ops.softplus(z) if margin == "soft" else z, mined.valid)
    return Terms(ops.relu(z + margin), mined.valid)


def lifted_loss(pairs: Pairs, margin: float) -> Terms:
    """Return ½ max(0, J)², J = d_ij + ln(Σₙ e^(m − d_in) + Σₙ e^(m − d_jn)) (Song et al., 2016)."""
    crowding = ops.logsumexp(ops.where(pairs.negative, margin - pairs.d, -FAR), 1, keepdims=True)
    own, other = crowding, ops.transpose(crowding)
    j = pairs.d + own + ops.softplus(other - own)
    valid = ops.logical_and(pairs.positive, ops.any(pairs.negative, axis=1, keepdims=True))
    return Terms(ops.square(ops.relu(j)) / 2, valid)


def contrastive_loss(pairs: Pairs, margin: float) -> Terms:
    """Return d² for fixed pairs that match, else max(0, m − d)² (Hadsell et al., 2006)."""
    block = np.zeros((CONTRASTIVE_ROWS, CONTRASTIVE_ROWS), bool)
    block[tuple(np.transpose(_CONTRASTED))] = True
    contrasted = np.kron(np.eye(pairs.d.shape[0] // CONTRASTIVE_ROWS, dtype=bool), block)
    values = ops.square(ops.where(pairs.same, pairs.d, ops.relu(margin - pairs.d)))
    return Terms(values, ops.convert_to_tensor(contrasted))


def npairs_loss(x: Tensor, identities: Tensor, angular: bool = False) -> Terms:
    """Follow Sohn, 2016, or with `angular` Wang et al., 2017. Rows alternate aᵢ and pᵢ."""
    a, p = ops.unstack(ops.reshape(x, (-1, 2, x.shape[1])), axis=1)
    logits = ops.matmul(a, ops.transpose(p))
    if angular:
        others = 4 * _TAN_SQUARED * ops.matmul(a + p, ops.transpose(p))
        logits = ops.where(np.eye(a.shape[0], dtype=bool), 2 * (1 + _TAN_SQUARED) * logits, others)
    own, _ = ops.split(ops.reshape(identities, (-1, 2)), 2, axis=1)
    same = ops.cast(ops.equal(own, ops.transpose(own)), "float32")
    entropy = -ops.sum(same * ops.log_softmax(logits), axis=1) / ops.sum(same, axis=1)
    terms = entropy + _LENGTH_PENALTY * ops.sum(ops.square(a) + ops.square(p), axis=1)
    for_both = ops.reshape(ops.stack([terms, terms], axis=1), (-1, 1))
    return Terms(for_both, ops.ones(for_both.shape, "bool"))
