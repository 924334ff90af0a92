"""What a cell of codes means. Codes are text: no zero is ever added to one or taken from it.

An ICD code becomes "icd9:4280" or "icd10:I509", or "icd:E8889" where its version cannot be known.
"""

import re
from collections import Counter
from collections.abc import Iterator

from phenorisk.cohort.description import Coded
from phenorisk.errors import InputError
from phenorisk.tables.cells import code_of, tidy

AMBIGUOUS, MALFORMED, SHORTENED, MISFILED, EMPTY = "ambiguous", "malformed", "shortened", "misfiled", "empty"
DIAGNOSIS_SYSTEMS = ("icd", "icd9", "icd10")

_MOST_WILDCARDS = 6
_ICD9 = re.compile(r"\d{3}\.?\d{0,2}|V\d\d\.?\d{0,2}|E(?:0[0-2]\d|030|[89]\d\d)\.?\d?", re.ASCII)
_ICD10 = re.compile(r"(?!E9[1-9]\d)[A-Z]\d[0-9A-Z]\.?[0-9A-Z]{0,4}", re.ASCII)
_SHORT = re.compile(r"\d\d?(?:\.\d+)?|\d{4,5}\.0", re.ASCII)
_VERSION = re.compile(r"(?:icd)?[ _-]?(?:0?(9)|(10))(?:\.0)?[ _-]?(?:cm|pcs|proc|am|ca|gm)?")


def plain_code(cell: str) -> str:
    return (code_of(cell) or "").casefold()


def plain_unit(cell: str) -> str:
    """OMOP's units are ids, which may be saved as 8713.0, and of which 0 is none."""
    unit = plain_code(cell).removesuffix(".0")
    return "" if unit == "0" else unit


def wildcards(pattern: str) -> str:
    """A regular expression for text in which * stands for anything."""
    if pattern.count("*") > _MOST_WILDCARDS:
        raise InputError(f"The pattern {pattern!r} has more than {_MOST_WILDCARDS} stars. Split it into several.")
    first, *others = map(re.escape, pattern.split("*"))
    # Each middle part takes its first place for good, so that matching stays linear.
    return first + "".join(f"(?>.*?{part})" for part in others[:-1]) + "".join(f".*{part}" for part in others[-1:])


def icd_version(code: str) -> str | None:
    """ "9" or "10" by the code's shape, "" if it could be either, and None if it is neither."""
    nine, ten = _ICD9.fullmatch(code), _ICD10.fullmatch(code)
    if nine and ten:
        return "9" if code[0] == "V" else ""  # ICD-10-CM's V codes end in a letter
    return "9" if nine else "10" if ten else None


def ndc_digits(code: str) -> str:
    """Labeller, product and package padded to 5, 4 and 2 digits, where hyphens show which is which."""
    parts = code.split("-")
    if len(parts) in (2, 3) and all(part.isdigit() for part in parts):
        return "".join(part.zfill(width) for part, width in zip(parts, (5, 4, 2), strict=False))
    return code


class CodeReader:
    """Reads a source's cells, and counts the rows that have each kind of trouble."""

    def __init__(self, source: Coded) -> None:
        self.trouble: Counter[str] = Counter()
        self._source, self._layout = source, None
        if source.layout is not None:
            pattern = re.escape(source.layout).replace(r"\*", ".*?").replace(r"\{code\}", "(?P<code>.+?)")
            self._layout = re.compile(pattern.replace(r"\{version\}", "(?P<version>.+?)", 1), re.IGNORECASE | re.DOTALL)

    def read(self, cell: str, version: str, n_rows: int) -> list[str]:
        if self._layout is not None:
            parts = match.groupdict() if (match := self._layout.fullmatch(tidy(cell))) else {}
            cell, version = parts.get("code", ""), parts.get("version", version)
        found = list(self._codes(cell, plain_code(version)))
        for trouble in {trouble for _, trouble in found if trouble} if found else {EMPTY}:
            self.trouble[trouble] += n_rows
        return list(dict.fromkeys(code for code, _ in found))

    def _codes(self, cell: str, version: str) -> Iterator[tuple[str, str]]:
        system, separator = self._source.system, self._source.separator
        for code in filter(None, map(plain_code, cell.split(separator) if separator else [cell])):
            if system in DIAGNOSIS_SYSTEMS:
                yield _diagnosis(code.upper(), version or system.removeprefix("icd"))
            elif system == "icd-procedure":
                digits = code.upper().replace(".", "")
                yield f"icd{10 if len(digits) == 7 else 9}:{digits}", ""
            elif system == "text":
                yield code, ""
            elif code.removesuffix(".0").strip("0-"):  # 0 is a placeholder among drug codes and concept ids
                yield ndc_digits(code) if system == "ndc" else code.removesuffix(".0"), ""


def _diagnosis(code: str, version: str) -> tuple[str, str]:
    declared = match[1] or match[2] if (match := _VERSION.fullmatch(version)) else None
    shape = icd_version(code)
    if shape is None or (version and declared is None):
        return code.casefold(), SHORTENED if _SHORT.fullmatch(code) and declared != "10" else MALFORMED
    digits = code.replace(".", "")
    if declared and (_ICD9 if declared == "9" else _ICD10).fullmatch(code):
        return f"icd{declared}:{digits}", ""
    return f"icd{shape}:{digits}", MISFILED if declared else "" if shape else AMBIGUOUS
