"""Guess the roles of hand-made tables and their columns. What could silently mislead is left to fill in."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd
import tomlkit

from phenorisk.errors import InputError, some_names
from phenorisk.study.init_survey import Survey, look_like_icd
from phenorisk.study.init_toml import commented, fill_in, printable
from phenorisk.tables import guess_kind

# Patterns see a name as lower-case words joined by single spaces. In a tuple, the earlier one wins.
_KEY = r" ?(?:id|key|no|nr|num|number|nbr|ref)"
_PATIENT = (rf"(?:patient|pat|pt|subject|person|member|participant){_KEY}|pid", r"mrn|nhs number|patient|subject")
_STAY = rf"(?:encounter|enc|visit|admission|adm|hadm|stay|episode|spell|case|surgery|operation|op){_KEY}|csn|encounter"
_BIRTH, _DEATH = r"dob|born|.*birth.*", r"dod|.*(?:death|died|deceased).*"
_AUDITED = r"(?:.* )?(?:races?|racial|race?eth\w*|ethnic\w*|hispanic|latin[oax]|ridreth)(?: .*)?"
_ASSESSED = r".*(?:pre ?op|pre ?assess|decision|consult|assessment|clinic visit).*"
_ADMITTED = r".*(?:admi|arriv|start|begin).*|adm .*|in ?time"
_OPERATED = r".*(?:surg|(?<!pre)(?<!pre )operat|incision|proc).*|op .*|.* op"
_ENDED = r".*(?:disch|stop|discontinu).*|(?:.* )?(?:end|ended|dc|until|out)(?: ?date| ?time| .*)?"
_RECORDED = r".*(?:result|record|enter|entry|stor|coded|report).*"
_LABEL = r".*(?:desc|name|title|label|text|term).*"
_DECISION_FILES = (r".*(?:surger|operation|theatre|case).*|ops", r".*(?:admi|encounter|visit|stay|episode|spell).*")
# A role's file names, then its code columns.
_EVENTS = {
    "diagnoses": (r".*(?:diag|dx|condition|problem|icd).*", (r".*icd.*", r".*code.*", r".*(?:diag|dx|condition).*")),
    "procedures": (r".*(?:proc|cpt|opcs|interven).*", (r".*(?:cpt|opcs|icd|code).*", r".*(?:proc|operation).*")),
    "drugs": (
        r".*(?:drug|med|rx|prescri|pharm).*",
        (r".*(?:drug|med|generic|ingredient).*", r".*(?:code|atc|ndc|name).*"),
    ),
    "labs": (
        r".*(?:lab|test|result|measure|vital|obs).*",
        (r".*(?:test|lab|analyte|component|item|loinc|code|name).*",),
    ),
}
_NOT_A_CODE = rf".*(?:version|type|system|unit|dose|class|value|result|seq|rank|position).*|.*[a-z]{_KEY}|id"


def is_race_or_ethnicity(name: str) -> bool:
    return bool(_matching([name], _AUDITED))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _matching(names: Iterable[str], *patterns: str) -> list[str]:
    names = list(names)
    return list(dict.fromkeys(name for pattern in patterns for name in names if re.fullmatch(pattern, _words(name))))


def _first(names: Iterable[str], *patterns: str) -> str | None:
    return next(iter(_matching(names, *patterns)), None)


class _Table:
    def __init__(self, file: str, survey: Survey, id: str | None) -> None:
        self.file, self.name, self.head = file, survey.name_of(file), survey.head(file)
        self.columns = list(self.head)
        self.dates = [name for name in self.columns if guess_kind(self.head[name]) == "date" or self._one_date(name)]
        self.others = [name for name in self.columns if name not in self.dates]
        self.patient = _first(self.others, *([re.escape(_words(id))] if id else _PATIENT))
        self.discharged = _first(self.dates, r".*disch.*")
        self.ended = self.discharged or _first(self.dates, _ENDED)
        self.starts = [name for name in self.dates if not _matching([name], _ENDED, _BIRTH, _DEATH)]

    def _one_date(self, name: str) -> bool:
        """A column that is empty or constant so far, as a date of death may be."""
        cells = self.head[name].dropna()
        return bool(_matching([name], r"do[bd]|.*date.*")) and cells.nunique() <= 1

    def ask(self, what: str, among: list[str] | None = None) -> Any:
        return fill_in(f"{what}; {self.file} has {some_names(among or self.columns)}")

    def source(self, stays: "_Table | None" = None) -> Any:
        source, patient = tomlkit.table(), self.patient or (stays and stays.patient and f"stay.{stays.patient}")
        source.update(file=self.file, patient=patient or self.ask("the column that names the patient"))
        if stays:
            source["join"] = commented([{"file": stays.file, "on": _link(self, stays), "name": "stay"}])
        return source


def guess_study(survey: Survey, id: str | None) -> Any:
    files = [survey.only(survey.files_named(name)) for name in dict.fromkeys(map(survey.name_of, survey.files))]
    tables = [_Table(file, survey, id) for file in files if not survey.head(file).empty]
    if not tables:
        raise InputError("\n".join([f"No table in {survey.folder} has rows that can be read.", *survey.notes]))
    people = _find_patients(tables)
    candidates = [table for pattern in _DECISION_FILES for table in tables if _matching([table.name], pattern)]
    candidates = [table for table in candidates if table.starts and not _role_by_name(table)]
    fallback = [table for table in tables if table.starts and (table is people or _role_by_name(table) == "procedures")]
    cases = next(iter(candidates + fallback), None)

    study: Any = tomlkit.parse(_FRAME)
    extract = study["extract"]
    extract["patients"], extract["decisions"] = _patients(people, cases, tables), _decisions(cases, tables)
    used = [people, cases]
    dead = next(
        (table for table in tables if _matching([table.name], r".*(?:death|mortality).*") and table.dates), None
    )
    if dead and "death" not in extract["patients"]:
        extract["deaths"] = dead.source().add("time", _first(dead.dates, _DEATH) or dead.dates[0])
        used.append(dead)
    events, features = tomlkit.table(is_super_table=True), tomlkit.table()
    ended = sorted((table for table in candidates if table.ended), key=_is_no_whole_stay)
    for table in tables:
        if table not in used and table not in candidates and (role := _role_by_name(table) or _role_by_columns(table)):
            stays = next((other for other in ended if _link(table, other)), None)
            if table.patient or stays:
                name = role if role not in events else f"{role}_{len(events) + 1}"
                events[name] = _events(table, role, stays, ended)
                survey.notes += _unread_codes(table, events[name]["code"])
                features.update({key + name[len(role) :]: value for key, value in _features(name, role, events[name])})
                used += [table, stays]
    if "code" in extract["decisions"]:
        features["planned"] = commented({"source": "decisions"})
    extract.update(events=events, features=features, outcomes=tomlkit.table())
    if "death" in extract["patients"] or "deaths" in extract:
        extract["outcomes"]["death_90d"] = commented({"death": True, "days": 90})
    carried = [*extract["patients"].get("columns", []), *extract["decisions"].get("columns", [])]
    study["predictors"] = {name: "categorical" for name in carried if not is_race_or_ethnicity(name)}
    groups = list(filter(is_race_or_ethnicity, carried))
    study["audit"] = {"groups": commented(groups, "groups to audit, not predictors: the model does not see them")}
    survey.notes += [f"{table.file}: not used, as its role is unclear." for table in tables if table not in used]
    return study


_FRAME = """\
title = "Risk study"

[extract]
# Each file's role and columns are guesses from their names and first rows.
folder = "."
dates = "real"  # write "shifted" if each patient's calendar was moved
ends = "last record"  # or the last day with complete records, such as 2016-12-31
look_back_days = 365
"""


def _find_patients(tables: list[_Table]) -> _Table | None:
    """Also gives each table its patient column, by the patients' own ids where its name does not tell."""
    named = [table for table in tables if _matching([table.name], r"(?:.* )?(?:patients?|pts|demo\w*|persons?|people)")]
    born = [table for table in tables if _matching(table.columns, _BIRTH, "sex|gender")]
    people = next(iter([table for table in named if table in born] + named + born), None)
    if people is not None:
        people.patient = people.patient or _first(people.others, "id", rf".*{_KEY}")
    if people is not None and people.patient is not None:
        ids = people.head[people.patient].dropna()
        for table in tables:
            same_name = (
                _first(table.others, re.escape(_words(people.patient))) if _words(people.patient) != "id" else None
            )
            same_ids = [name for name in table.others if _holds(table.head[name], ids)]
            table.patient = same_name or table.patient or (same_ids[0] if len(same_ids) == 1 else None)
    return people


def _holds(cells: pd.Series, ids: pd.Series) -> bool:
    """Short numbers could be anything."""
    return bool(ids.str.len().min() > 3 and cells.count() and cells.dropna().isin(ids).mean() > 0.5)


def _unknown(what: str, tables: list[_Table]) -> Any:
    source = tomlkit.table()
    source["file"] = fill_in(f"the table with a row for each {what}, among {some_names([t.file for t in tables])}")
    source["patient"] = fill_in("its column that names the patient")
    return source


def _patients(table: _Table | None, cases: _Table | None, tables: list[_Table]) -> Any:
    if table is None and cases is None:
        return _unknown("patient", tables)
    table = table or cases
    assert table is not None
    source = table.source()
    if year := _first(table.columns, r"yob|year of birth|birth ?(?:year|yr)"):
        source["birth_year"] = year
    if birth := _first([name for name in table.dates if name != year], _BIRTH):
        source["birth"] = birth
    if not (birth or year or (cases and _age(cases))) and (age := _age(table)):
        source.update(age=age, age_year=table.ask("the column with the year in which the age held"))
    if death := _first(table.dates, _DEATH):
        source["death"] = death
    if columns := _matching(table.others, "(?:patient )?(?:sex|gender)")[:1] + _matching(table.others, _AUDITED):
        source["columns"] = columns
    return source


def _age(table: _Table) -> str | None:
    return _first(table.others, r"age(?: years| yrs)?|age (?:at|on) (?:adm|surg|op|visit|enc).*")


def _decisions(table: _Table | None, tables: list[_Table]) -> Any:
    if table is None:
        return _unknown("decision", tables).add("time", fill_in("its column with the time of the decision"))
    stays = (other for other in tables if not table.patient and other.patient and _link(table, other))
    source = table.source(next(stays, None))
    if (id := _first(table.others, _STAY, "id")) and id != table.patient and table.head[id].is_unique:
        source["id"] = id
    # A clinic date that few rows have may be the referral's own, and a date of unknown meaning may be the decision.
    clinics = [name for name in _matching(table.starts, ".*clinic.*") if table.head[name].notna().mean() > 0.9]
    assessed, others = _matching(table.starts, _ASSESSED) + clinics, _matching(table.starts, _ADMITTED, _OPERATED)
    is_plain = len(table.starts) == 1 or len(others) == len(table.starts)
    time = assessed[0] if assessed else (others or table.starts)[0] if is_plain else None
    if time:
        source["time"] = commented(time, "the decision: predictors end here")
    else:
        source["time"] = table.ask("the time of the decision, where predictors end", table.starts)
    if start := _first([name for name in others if name != time], _OPERATED, _ADMITTED):
        source["follow_up_from"] = commented(start, "outcomes start here")
    if not any(_matching(other.columns, _BIRTH, "yob") for other in tables) and (age := _age(table)):
        source["age"] = age
    if planned := _first(table.others, r"(?:planned|scheduled|booked) (?:proc|op|surg|cpt).*"):
        source["code"] = planned
    elsewhere = any(
        _matching(other.others, _AUDITED) for other in tables if _matching(other.columns, _BIRTH, "sex|gender")
    )
    if not elsewhere and (groups := _matching(table.others, _AUDITED)):
        source["columns"] = groups
    if rest := [name for name in table.others if name not in (*source.values(), *source.get("columns", []))]:
        source.add(tomlkit.comment(printable(f"Not used, as they may be known only later: {some_names(rest)}.")))
        source.add(tomlkit.comment("To use one, list it here in columns = [...], and under [predictors]."))
    return source


def _is_no_whole_stay(table: _Table) -> bool:
    """An operation ends too, but long before its stay is coded."""
    return not (table.discharged or _matching([table.name], _DECISION_FILES[1]))


def _unread_codes(table: _Table, code: str) -> list[str]:
    stem = re.sub(r" \d+$", "", _words(code))
    unread = [name for name in _matching(table.others, rf"{stem} \d+") if name != code]
    advice = "Export a row for each code, or join them in one cell and give its separator."
    return [f"{table.file}: only {code!r} is read, not {some_names(unread)}. {advice}"] if unread else []


def _role_by_name(table: _Table) -> str | None:
    return next((role for role, (files, _) in _EVENTS.items() if _matching([table.name], files)), None)


def _role_by_columns(table: _Table) -> str | None:
    return next((role for role, (words, _) in _EVENTS.items() if _matching(table.others, words)), None)


def _link(table: _Table, stays: _Table) -> dict[str, str]:
    """The table's column that names a stay, and the stays' own."""
    for own in _matching(table.others, _STAY):
        key = _first(stays.others, re.escape(_words(own)), "id")
        if key is not None and key != stays.patient and stays.head[key].is_unique:
            return {own: key}
    return {}


def _events(table: _Table, role: str, stays: _Table | None, ended: list[_Table]) -> Any:
    billed = role in ("diagnoses", "procedures")
    source = table.source(stays if billed or not table.starts or not table.patient else None)
    if recorded := _first(table.starts, _RECORDED) or (table.starts[0] if len(table.starts) == 1 else None):
        source["time"] = commented(recorded, "this must be when the row was recorded")
    elif table.starts and not billed and (started := _first(table.starts, _ADMITTED)):
        source["time"] = commented(started, "this must be when the row was recorded")
    elif stays and not table.starts:
        source["time"] = commented(f"stay.{stays.ended}", "a row with no date counts from the end of its stay")
        source["since"] = f"stay.{_first(stays.starts, _ADMITTED) or stays.starts[-1]}"
    else:
        source["time"] = table.ask("when the row was recorded", table.dates)
    if billed and stays and table.starts:
        source["not_before"] = commented(f"stay.{stays.ended}", "billing codes exist only after discharge")
    elif billed and table.discharged:
        source["not_before"] = commented(table.discharged, "billing codes exist only after discharge")
    elif billed and table.starts and ended and (key := _first(table.others, _STAY)):
        why = f"billing codes exist only after discharge: join {ended[0].file} on {key!r}, and name its discharge"
        source["not_before"] = fill_in(f"{why}. If they are not billing codes, delete this line")
    if role == "drugs" and table.ended:
        source["until"] = table.ended

    names = [name for name in table.others if name != table.patient and not _matching([name], _NOT_A_CODE, _STAY)]
    labels = [] if role in ("drugs", "labs") else _matching(names, _LABEL)
    codes = _matching([name for name in names if name not in labels], *_EVENTS[role][1]) + labels
    codes = codes or names[: len(names) == 1]
    source["code"] = codes[0] if codes else table.ask("the column with the code or name", names)
    if codes and role == "diagnoses":
        source.update(_system(table, codes[0]))
    if codes and labels and labels[0] != codes[0]:
        source["label"] = labels[0]
    if role == "labs":
        values = _matching(table.others, r".*(?:value ?num|numeric).*", r"(?:.* )?(?:value|result|val)")
        source["value"] = values[0] if values else table.ask("the column with the result", table.others)
        if unit := _first(table.others, r".*(?:units?|uom)"):
            source["unit"] = unit
    return source


def _system(table: _Table, code: str) -> dict[str, Any]:
    """Only the table's own words say that codes are ICD: other systems have the same shapes."""
    version = _first(table.others, r".*(?:version|ver|system|type|vocabulary)")
    if version and table.head[version].dropna().str.fullmatch(r"(?i)(?:icd)?\W?(?:9|10)\W?(?:cm)?").mean() > 0.9:
        return {"system": "icd", "version": version}
    if named := re.search(r"icd ?(9|10)?", _words(code)):
        return {"system": f"icd{named[1] or ''}"}
    if look_like_icd(table.head[code]) or table.head[code].dropna().str.fullmatch(r"\d{1,5}").all():
        return {"system": fill_in('these could be ICD codes: "icd9", "icd10", "icd" for both, or "text" for neither')}
    return {}


def _features(name: str, role: str, source: Any) -> list[tuple[str, Any]]:
    features: dict[str, dict[str, Any]] = {
        "diagnoses": {"comorbidity": {"groups": "elixhauser"}, "diagnosis": {"groups": "ccs", "most": 50}}
        if "system" in source
        else {"diagnosis": {"most": 50}},
        "procedures": {"procedure": {"most": 30}},
        "drugs": {"drug": {"most": 50}, "n_drugs": {"take": "count"}},
        "labs": {"lab": {"take": "latest", "most": 30}},
    }[role]  # type: ignore[assignment]
    return [(key, commented({"source": name, **settings})) for key, settings in features.items()]
