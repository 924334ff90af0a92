"""What the factor stage hands to the outcome layer: factor scores, and values for the gaps. No outcome is read."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from phenorisk.models.hifm.factor_stage import FactorStage
from phenorisk.models.hifm.layer.terms import Rows, Terms
from phenorisk.models.latent.cells import MISSING, Cells
from phenorisk.models.latent.sequences import Sequences


@dataclass(frozen=True)
class Bridge:
    stage: FactorStage
    sequences: Sequences
    terms: Terms

    def __call__(self, cells: Cells, population: int) -> Rows:
        n_flags = cells.flags.shape[1]
        numbers = self.terms.clip(cells).numbers
        gaps = np.hstack([cells.flags == MISSING, np.isnan(numbers)])
        plain = np.hstack([cells.flags, numbers], dtype=np.float32)
        modelled = np.r_[self.sequences.asked, n_flags : cells.n_columns]
        incomplete = np.flatnonzero(gaps.any(axis=0))
        wanted = np.flatnonzero(np.isin(modelled, incomplete))
        scores, mean, variance = self.stage.read(Cells(self.sequences.ask(cells.flags), numbers), population, wanted)

        means, variances = np.ones((2, len(plain), len(incomplete)), np.float32)
        places = np.searchsorted(incomplete, modelled[wanted])
        means[:, places], variances[:, places] = mean, variance
        self.sequences.answer(means, incomplete)
        variances = np.where(incomplete < n_flags, means * (1 - means), variances)
        rows, columns = np.nonzero(gaps[:, incomplete])
        where = rows, incomplete[columns]
        plain[where] = means[rows, columns].clip(*self.terms.limits[:, where[1]])
        return Rows(plain, gaps, scores, sparse.csr_array((variances[rows, columns], where), shape=plain.shape))
