"""Referral and net benefit, row by row."""

import numpy as np


def referral_chances(score, week, slots):
    """`slots` is by week. Rows that tie for the last slots share them."""
    chances = np.zeros(len(score))
    for row, (own, when) in enumerate(zip(score, week, strict=True)):
        rivals = score[week == when]
        chances[row] = min(max((slots[when] - (rivals > own).sum()) / (rivals == own).sum(), 0), 1)
    return chances


def referral_metrics(chances, observed):
    events, others = chances[observed == 1], chances[observed == 0]
    return {
        "events": events.sum(),
        "sensitivity": events.mean(),
        "specificity": 1 - others.mean(),
        "ppv": events.sum() / (events.sum() + others.sum()),
    }


def net_benefit(observed, risk, threshold):
    gains = [1 if event else -threshold / (1 - threshold) for event in observed[risk >= threshold]]
    return sum(gains) / len(observed)
