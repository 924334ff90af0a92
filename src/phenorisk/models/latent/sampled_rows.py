"""The Gibbs step over rows: latent values, then factor scores, then the sums that the other updates need."""

from typing import NamedTuple

import numpy as np
from numpy import float32, uint64

from phenorisk.models.latent import sampled_cells as cell
from phenorisk.models.latent.cells import PADDING, TILE, Block
from phenorisk.numerics import draws, packed
from phenorisk.numerics.compiled import kernel
from phenorisk.numerics.marks import marked_places
from phenorisk.numerics.thin_products import WIDTH, multiply


class RowState(NamedTuple):
    """latents (tile, column, row) and scores (tile, factor + constant, row); all zero in padding."""

    latents: np.ndarray
    scores: np.ndarray


class RowParameters(NamedTuple):
    """One population's parameters as the kernel wants them; see `row_parameters`."""

    loadings: np.ndarray
    noise_sd: np.ndarray
    score_map: np.ndarray
    latent_scale: np.ndarray
    from_latents: np.ndarray
    from_scores: np.ndarray
    precision: np.ndarray
    relaxation: float
    laplace: bool


class RowSums(NamedTuple):
    """With G = [scores, 1] and latent values Z: G'G, G'Z, and the sum of squares of each column of Z."""

    scatter: np.ndarray
    cross: np.ndarray
    squares: np.ndarray


@kernel
def _single(values: np.ndarray) -> np.ndarray:
    # A spare factor's loadings can be 1e-40, and denormal arithmetic is a hundred times slower.
    return np.where(np.abs(values) < 1e-15, 0, values).astype(float32).copy()


@kernel
def row_parameters(
    loadings: np.ndarray,
    noise_variance: np.ndarray,
    score_map: np.ndarray,
    latent_scale: np.ndarray,
    relaxation: float,
    laplace: bool,
) -> RowParameters:
    """Prepare a row step. `loadings` is (factor + intercept, column).

    `score_map` and `latent_scale` are what the last sweep's moves still owe the stored scores and latent values.
    Gaussian scores share one covariance, so their whole update folds into two matrices:
    new scores = from_latents @ latents + from_scores @ [old scores, 1, noise]. For Laplace scores the same
    product gives the shift of each row's own Gaussian.
    """
    k = len(loadings) - 1
    weighted = loadings[:k] / noise_variance
    precision = weighted @ loadings[:k].T
    from_scores = np.zeros((k, 2 * k + 1))
    if not laplace:
        root = np.linalg.inv(np.linalg.cholesky(precision + np.eye(k))).T
        weighted = (1 - relaxation) * (root @ root.T) @ weighted
        from_scores[:, : k + 1], from_scores[:, k + 1 :] = relaxation * score_map[:k], np.sqrt(1 - relaxation**2) * root
    from_scores[:, k] -= weighted @ loadings[k]
    return RowParameters(
        _single(loadings.T @ score_map),
        _single(np.sqrt(noise_variance)),
        _single(score_map),
        _single(latent_scale),
        _single(weighted),
        _single(from_scores),
        precision,
        relaxation,
        laplace,
    )


def sample_rows(block: Block, state: RowState, parameters: RowParameters, key: uint64) -> tuple[RowState, RowSums]:
    """The row step. It updates the state in place."""
    return state, RowSums(*_sample_rows(block.flags, block.numbers, *state, *parameters, key))


def start_rows(block: Block, scores: np.ndarray) -> RowState:
    """A state around the given scores (tile, factor, row). Its first step must not be overrelaxed."""
    latents = np.concatenate([np.zeros(block.flags.shape, float32), np.nan_to_num(block.numbers)], axis=1)
    real = block.real[:, None]
    return RowState(latents, np.concatenate([scores.astype(float32) * real, real], axis=1))


@kernel
def _propose(flags: np.ndarray, means: np.ndarray, latents: np.ndarray, redraw: np.ndarray, stream: np.ndarray) -> None:
    """Untruncated draws, with those of the wrong sign marked. Most cells lie far from their threshold."""
    noise = np.empty((len(flags), TILE), float32)
    draws.fill_normal(stream, noise.reshape(flags.size))
    for j in range(len(flags)):
        for i in range(TILE):
            flag, proposal = flags[j, i], means[j, i] + noise[j, i]
            latents[j, i] = float32(0) if flag == PADDING else proposal
            redraw[j, i] = cell.contradicts(flag, proposal)


@kernel
def _overrelax(
    flags: np.ndarray,
    means: np.ndarray,
    latents: np.ndarray,
    redraw: np.ndarray,
    scale: np.ndarray,
    relaxation: float,
    stream: np.ndarray,
) -> None:
    """A jump to the opposite quantile, after a short Metropolis step in one column of every few.

    A plain reflection about the mean would be cheaper, but its refusals act as friction on the loadings.
    """
    noise = np.empty((len(flags) // cell.JOSTLE_EVERY + 1, TILE), float32)
    draws.fill_normal(stream, noise.reshape(noise.size))
    turn = draws.random_bits(stream, 1)[0] % cell.JOSTLE_EVERY
    margins, tails = np.empty(TILE, float32), np.empty(TILE, float32)
    # Two short loops run faster than one long one.
    for j in range(len(flags)):
        memory = float32(-relaxation if j % cell.JOSTLE_EVERY == turn else 1)
        spread, row = np.sqrt(float32(1) - memory * memory), j // cell.JOSTLE_EVERY
        for i in range(TILE):
            margin, tails[i] = cell.aim(
                flags[j, i], means[j, i], latents[j, i] * scale[j], memory, spread * noise[row, i]
            )
            margins[i], redraw[j, i] = margin, margin < cell.FAR_TAIL
        for i in range(TILE):
            value = cell.jump(flags[j, i], means[j, i], margins[i], tails[i])
            latents[j, i] = float32(0) if flags[j, i] == PADDING else value


@kernel
def update_flag_latents(
    flags: np.ndarray, means: np.ndarray, latents: np.ndarray, scale: np.ndarray, relaxation: float, stream: np.ndarray
) -> None:
    """z ~ N(mean, 1), truncated to the sign of its flag; untruncated in a gap."""
    n_cells, redraw = flags.size, np.empty((len(flags), TILE), np.uint8)
    if relaxation == 0:
        _propose(flags, means, latents, redraw, stream)
    else:
        _overrelax(flags, means, latents, redraw, scale, relaxation, stream)

    places = marked_places(redraw.reshape(n_cells))
    flat_flags, flat_means, flat_latents = flags.reshape(n_cells), means.reshape(-1), latents.reshape(-1)
    signed = np.empty(len(places), float32)
    for i in range(len(signed)):
        signed[i] = float32(2 * flat_flags[places[i]] - 1) * flat_means[places[i]]
    signed = draws.positive_normal(stream, signed)
    for i in range(len(signed)):
        flat_latents[places[i]] = float32(2 * flat_flags[places[i]] - 1) * signed[i]


@kernel
def _update_gaps(
    numbers: np.ndarray,
    real: np.ndarray,
    means: np.ndarray,
    latents: np.ndarray,
    noise_sd: np.ndarray,
    relaxation: float,
    stream: np.ndarray,
) -> None:
    """A missing number ~ N(mean, its column's noise variance)."""
    noise = np.empty((len(numbers), TILE), float32)
    draws.fill_normal(stream, noise.reshape(noise.size))
    memory, spread = float32(relaxation), float32(np.sqrt(1 - relaxation**2))
    for j in range(len(numbers)):
        for i in range(TILE):
            jolt = spread * noise_sd[j] * noise[j, i]
            latents[j, i] = cell.fill_gap(numbers[j, i], means[j, i], latents[j, i], memory, jolt) * real[i]


@kernel
def _laplace_scores(
    old: np.ndarray, shift: np.ndarray, shared: np.ndarray, noise: np.ndarray, relaxation: float, stream: np.ndarray
) -> np.ndarray:
    """Scores under f ~ N(0, v), v ~ Exponential(1): draw 1/v | f, an inverse Gaussian, then f | v, z."""
    k = len(shift)
    normal, bits = np.empty(k * TILE, float32), draws.random_bits(stream, k * TILE)
    draws.fill_normal(stream, normal)
    precision = np.empty((packed.at(k, 0), TILE))
    for h in range(k):
        for other in range(h + 1):
            precision[packed.at(h, other)] = shared[h, other]
        for i in range(TILE):
            place = h * TILE + i
            precision[packed.at(h, h), i] += cell.laplace_precision(old[h, i], normal[place], bits[place])
    scores = old[:k].astype(np.float64)
    packed.gaussian_update(precision, shift.astype(np.float64), noise.astype(np.float64), scores, relaxation)
    return scores.astype(float32)


@kernel
def _sample_rows(
    flags: np.ndarray,
    numbers: np.ndarray,
    all_latents: np.ndarray,
    all_scores: np.ndarray,
    loadings: np.ndarray,
    noise_sd: np.ndarray,
    score_map: np.ndarray,
    latent_scale: np.ndarray,
    from_latents: np.ndarray,
    from_scores: np.ndarray,
    precision: np.ndarray,
    relaxation: float,
    laplace: bool,
    key: uint64,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_flags, (p, width) = flags.shape[1], loadings.shape
    k = width - 1
    stream = draws.open_stream(key)
    padded = -(-width // WIDTH) * WIDTH
    scatter, cross, squares = np.zeros((width, padded), float32), np.zeros((p, padded), float32), np.zeros(p)
    means, stacked = np.empty((p, TILE), float32), np.empty((width + k, TILE), float32)
    new, by_row = np.empty((k, TILE), float32), np.zeros((TILE, padded), float32)
    for tile in range(len(flags)):
        latents, scores = all_latents[tile], all_scores[tile]
        multiply(loadings, scores, means, False)
        update_flag_latents(flags[tile], means, latents, latent_scale, relaxation, stream)
        _update_gaps(
            numbers[tile], scores[k], means[n_flags:], latents[n_flags:], noise_sd[n_flags:], relaxation, stream
        )

        for h in range(width):
            for i in range(TILE):
                stacked[h, i] = scores[h, i]
        draws.fill_normal(stream, stacked[width:].reshape(k * TILE))
        multiply(from_latents, latents, new, False)
        multiply(from_scores, stacked, new, True)
        if laplace:
            new = _laplace_scores(np.dot(score_map, scores), new, precision, stacked[width:], relaxation, stream)
        for h in range(k):
            for i in range(TILE):
                scores[h, i] = new[h, i] * stacked[k, i]

        for i in range(TILE):
            for h in range(width):
                by_row[i, h] = scores[h, i]
        multiply(scores, by_row, scatter, True)
        multiply(latents, by_row, cross, True)
        for j in range(p):
            total = float32(0)
            for i in range(TILE):
                total += latents[j, i] * latents[j, i]
            squares[j] += total
    return scatter[:, :width].astype(np.float64), cross[:, :width].T.copy().astype(np.float64), squares
