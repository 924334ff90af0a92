"""The two models that subgroups must beat to be worth more than their readability."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from phenorisk.tables import Encoded, Schema


def logistic_rivals(
    schema: Schema,
    train: Encoded,
    outcomes: np.ndarray,
    test: Encoded,
    exposures: Sequence[str],
    weights: np.ndarray | None = None,
    units: tuple[np.ndarray, np.ndarray] | None = None,
) -> dict[str, np.ndarray]:
    """Test risks from plain logistic regression, and from that with each exposure times every other predictor.

    `units` has a code for each training row and each test row.
    """
    cells = [np.hstack([np.where(part.flags < 0, np.nan, part.flags), part.numbers]) for part in (train, test)]
    filler = SimpleImputer(add_indicator=True, keep_empty_features=True).fit(cells[0])
    plain = [sparse.csc_array(filler.transform(part)) for part in cells]
    if units is not None:
        coder = OneHotEncoder(handle_unknown="ignore").fit(units[0][:, None])
        plain = [
            sparse.hstack([part, coder.transform(codes[:, None])], "csc")
            for part, codes in zip(plain, units, strict=True)
        ]
    chosen = [(*schema.flag_names, *schema.number_names).index(name) for name in exposures]
    others = np.setdiff1d(np.arange(plain[0].shape[1]), chosen)
    crossed = [sparse.hstack([part, *(part[:, others].multiply(part[:, [j]]) for j in chosen)]) for part in plain]
    weights = None if weights is None else weights / weights.mean()
    return {
        name: LogisticRegression(max_iter=2000).fit(fitting, outcomes, weights).predict_proba(new)[:, 1]
        for name, (fitting, new) in (("Logistic regression", plain), ("With interaction terms", crossed))
    }
