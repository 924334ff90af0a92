"""The published sampler, written plainly in NumPy and SciPy on whole float64 arrays. Complete data only."""

import numpy as np
from scipy.special import gammaln, ndtr, ndtri


class PlainGibbs:
    def __init__(self, flags, numbers, populations, k, rng):
        self.tables = [(2.0 * flags[populations == g] - 1, numbers[populations == g]) for g in np.unique(populations)]
        n_populations, p = len(self.tables), flags.shape[1] + numbers.shape[1]
        self.k, self.rng = k, rng
        self.loadings = 0.1 * rng.standard_normal((n_populations, p, k + 1))
        self.scores = [np.c_[rng.standard_normal((len(signs), k)), np.ones(len(signs))] for signs, _ in self.tables]
        self.noise_variance, self.phi = np.ones((n_populations, p)), np.ones((p, k))
        self.weights, self.shares = np.ones((n_populations, k)), np.full(k, 1 / k)

    def sweep(self):
        for population in range(len(self.tables)):
            self.update_population(population)
        squares = self.loadings[..., :-1] ** 2
        rate = 1.5 + (squares / self.weights[:, None]).sum(axis=0) / 2
        self.phi = self.rng.gamma(1.5 + len(squares) / 2, 1 / rate)
        self.update_weights((self.phi * squares).sum(axis=1))
        self.update_shares()

    def update_population(self, population):
        rng, k, (signs, numbers) = self.rng, self.k, self.tables[population]
        loadings, noise, n_flags = self.loadings[population], self.noise_variance[population], signs.shape[1]
        mean = self.scores[population] @ loadings[:n_flags].T
        z = np.c_[mean - signs * ndtri(rng.random(mean.shape) * ndtr(signs * mean)), numbers]

        weighted = loadings[:, :k] / noise[:, None]
        covariance = np.linalg.inv(np.eye(k) + loadings[:, :k].T @ weighted)
        scores = (z @ weighted - loadings[:, k] @ weighted) @ covariance
        scores += rng.standard_normal(scores.shape) @ np.linalg.cholesky(covariance).T
        g = self.scores[population] = np.c_[scores, np.ones(len(z))]

        prior = np.c_[self.phi / self.weights[population], np.full(len(noise), 0.01)]
        precision = g.T @ g / noise[:, None, None] + prior[:, :, None] * np.eye(k + 1)
        jolt = np.linalg.cholesky(precision) @ rng.standard_normal((len(noise), k + 1, 1))
        loadings[:] = np.linalg.solve(precision, (z.T @ g / noise[:, None])[..., None] + jolt)[..., 0]

        errors = ((numbers - g @ loadings[n_flags:].T) ** 2).sum(axis=0)
        noise[n_flags:] = (0.33 + errors / 2) / rng.gamma(1 + len(z) / 2, size=len(errors))

    def update_weights(self, squares):
        """Random-walk Metropolis on each log weight."""
        p = len(self.phi)

        def log_density(w):
            return (15 * self.shares - p / 2) * np.log(w) - w - squares / (2 * w)

        for _ in range(5):
            proposal = self.weights * np.exp(3 / np.sqrt(p) * self.rng.standard_normal(self.weights.shape))
            accept = np.log(self.rng.random(proposal.shape)) < log_density(proposal) - log_density(self.weights)
            self.weights = np.where(accept, proposal, self.weights)

    def update_shares(self):
        """Metropolis on the split within random pairs of shares."""
        pairs = self.rng.permutation(self.k)[: self.k // 2 * 2].reshape(2, -1)
        logs = np.log(self.weights).sum(axis=0)[pairs]

        def log_density(s):
            return (10 / self.k * np.log(s) + 15 * s * logs - len(self.weights) * gammaln(15 * s)).sum(axis=0)

        old = self.shares[pairs]
        new = old * np.exp(self.rng.standard_normal(old.shape))
        new *= old.sum(axis=0) / new.sum(axis=0)
        accept = np.log(self.rng.random(old.shape[1])) < log_density(new) - log_density(old)
        self.shares[pairs] = np.where(accept, new, old)
