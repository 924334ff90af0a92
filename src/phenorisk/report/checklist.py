"""Where a report answers each item of TRIPOD+AI (Collins and others, BMJ 2024;385:e078378), and what it cannot."""

from collections.abc import Mapping

import pandas as pd

# The items, their topic, the part of the page that speaks to them, and what is left for a person even then.
_ITEMS = [
    ("1, 2", "Title and abstract", "", "Write them."),
    ("3a", "Clinical context", "", "Say why a model is needed, and which ones exist."),
    ("3b", "Intended use", "", "Say who will use the list, for whom, and at which visit."),
    ("3c", "Known inequalities", "", "Name those that affect these patients."),
    ("4", "Aims", "", "State them."),
    ("5a, 6a", "Source and setting", "", "Name the sites, and say whom the data represent."),
    ("5b", "Dates", "dates", ""),
    ("6b", "Eligibility", "flow", ""),
    ("6c", "Treatments received", "", "Say who already had the clinic's care, and how that was handled."),
    ("7", "Data preparation", "notes", "Add what was done before the data came here."),
    ("8a", "Outcome definitions", "definitions", "Say why these outcomes, and whether all groups are followed alike."),
    ("8b, 8c, 9c", "Assessors and blinding", "", "Say who judged outcomes and predictors, and what they knew."),
    ("9a", "Choice of predictors", "", "Say why these were offered to the model."),
    ("9b", "Predictor definitions", "definitions", ""),
    ("10", "Sample size", "", "Argue that there are enough events."),
    ("11", "Missing values", "notes", ""),
    ("12a, 12b, 12c", "Split and model building", "building", ""),
    ("12d, 23b", "Differences between sites", "", "If there are several sites, name the site as a group to audit."),
    ("12e", "Measures", "performance", ""),
    ("12f, 24", "Model updating", "recalibration", ""),
    ("12g, 15, 22", "The model and its output", "record", "Say who may have the model file."),
    ("13", "Class imbalance", "building", ""),
    ("14", "Fairness", "groups", "Say what gap between groups you would accept."),
    ("16, 20c", "Training against test data", "drift", "Describe any change of setting or definitions."),
    ("17", "Ethical approval", "", "Name the committee, and the consent or its waiver."),
    ("18a to 18e", "Funding, interests, protocol, registration, data access", "", "Declare each."),
    ("18f", "Code", "record", "Say where the study file is kept."),
    ("19", "Patient and public involvement", "", "Describe it, or say that there was none."),
    ("20a, 21", "Patients and events", "cohort", ""),
    ("20b", "Characteristics", "characteristics", ""),
    ("23a", "Performance, with intervals", "performance", ""),
    ("25", "Interpretation", "", "Weigh the results against other studies, and for fairness."),
    ("26", "Limits", "limits", "Add the local ones."),
    ("27a", "Poor input in use", "record", "Say who acts on the warnings."),
    ("27b, 27c", "Users' training, and next steps", "", "Plan them."),
]


def checklist(parts: Mapping[str, str]) -> pd.DataFrame:
    """`parts` has the heading under which this page shows each part. An item whose part it lacks falls to a person."""
    return pd.DataFrame(
        [
            (
                items,
                topic,
                parts.get(part, ""),
                task if part in parts or not part else "Not known here: add it, if it applies.",
            )
            for items, topic, part, task in _ITEMS
        ],
        columns=["items", "topic", "reported_under", "for_a_person"],
    )
