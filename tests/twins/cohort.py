"""A decision's predictors and outcomes by plain loops over datetimes."""

import math
from datetime import datetime, time, timedelta


def known(moment):
    return datetime.combine(moment, time(23, 59, 59)) if moment.time() == time() else moment


def row(decided, begins, death, events, ends, look_back=10, days=5):
    """`events` are one patient's (time, code, value, stopped)."""
    past = [event for event in events if known(event[0]) < decided]
    recent = [event for event in past if (decided.date() - event[0].date()).days <= look_back]
    values = [(known(when), value) for when, code, value, _ in recent if code == "a" and value is not None]
    last_day = begins.date() + timedelta(days)
    happened = any(code == "b" and known(when) > begins and when.date() <= last_day for when, code, *_ in events)
    died = death is not None and death.date() <= last_day
    unknown = last_day > ends or (death is not None and known(death) < begins)
    return {
        "has_a": any(code == "a" for _, code, *_ in recent),
        "n_codes": len({code for _, code, *_ in recent}),
        "n_active": len({code for _, code, _, stopped in past if stopped is None or known(stopped) >= decided}),
        "latest_a": max(values)[1] if values else math.nan,
        "b_follows": math.nan if unknown or (died and not happened) else happened,
        "dies": math.nan if unknown else died,
    }
