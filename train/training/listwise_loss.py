"""The listwise loss, which compares the candidates of one row of `samples` with each other."""

from torch import Tensor

from hopline.train.features.batch import Batch

PADDING_LOGIT = -1e9


def compute_listwise_loss(batch: Batch, logits: Tensor, labels: Tensor) -> Tensor:
    """Return the sum over the clicks of -log softmax(the row's logits), divided by the number of candidates.

    `logits` and `labels` have shape (candidates,). The divisor is that of the mean log loss, so that both losses are
    weighted alike when the gradients of several ranks are averaged.
    """
    slots = batch.nodes["candidate"]
    padded_logits = logits.new_full((slots.numel(),), PADDING_LOGIT).index_copy(0, batch.candidate_indices, logits)
    log_probabilities = padded_logits.view(slots.shape).log_softmax(1).flatten()
    return -(log_probabilities.index_select(0, batch.candidate_indices) * labels).mean()
