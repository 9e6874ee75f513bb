"""The losses with which auxiliaries train an encoder. Each gives [N], with one loss for each step."""

from torch import Tensor


def gaussian_model_loss(mean: Tensor, log_std: Tensor, value: Tensor, kl_weight: Tensor) -> Tensor:
    """Gives -log N(value; mean, std) + kl_weight KL(N(mean, std), N(0, 1)), without constants, averaged over D.

    mean, log_std, value: [N, D]. The log std is softly limited to [-3, 3].
    """
    log_std = 3 * (log_std / 3).tanh()
    variance = (2 * log_std).exp()
    negative_log_likelihood = (value - mean).square() / variance / 2 + log_std
    divergence = (mean.square() + variance - 1) / 2 - log_std
    return (negative_log_likelihood + kl_weight * divergence).mean(1)


def contrastive_loss(query: Tensor, key: Tensor, temperature: float) -> Tensor:
    """Gives -log softmax_j(query_i . key_j / temperature) at j = i, which is InfoNCE (van den Oord et al. 2018).

    query, key: [N, D], of length 1.
    """
    return (query @ key.T / temperature).logsumexp(1) - (query * key).sum(1) / temperature


def cosine_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Gives 2 - 2 prediction . target, which is their squared distance (Grill et al. 2020).

    prediction, target: [N, D], of length 1.
    """
    return 2 - 2 * (prediction * target).sum(1)
