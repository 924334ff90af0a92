"""Named lists of codes, and the lists that a code is in."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from phenorisk.cohort.codes import DIAGNOSIS_SYSTEMS, icd_version, ndc_digits, plain_code, wildcards
from phenorisk.cohort.description import System
from phenorisk.errors import InputError

_QUALIFIED = re.compile(r"(?:icd(9|10):)?(.*)", re.DOTALL)


def match_cells(cells: Iterable[str], patterns: Sequence[str]) -> dict[str, bool]:
    """A column of whole numbers with gaps is often saved as 9201.0, which then matches 9201 too."""
    lists, codes = CodeLists({"match": patterns}, "text"), {cell: plain_code(cell) for cell in sorted(cells)}
    tail = ".0" * all(code.endswith(".0") for code in codes.values() if code)
    return {cell: any(map(lists.groups_of, {code, code.removesuffix(tail)})) for cell, code in codes.items()}


class CodeLists:
    """An ICD or NDC entry covers every code that starts with it; any other entry is exact, but for its stars.

    "33510..33536" is a range. `unused` holds the entries that no code has matched so far.
    """

    def __init__(self, lists: Mapping[str, Sequence[str]], system: System) -> None:
        self._system, self._by_prefix = system, system not in ("text", "number")
        self._exact: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._prefixes: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._ranges: list[tuple[str, str, tuple[str, str]]] = []
        self._patterns: list[tuple[re.Pattern[str], tuple[str, str]]] = []
        self.unused = {entry for entries in lists.values() for entry in entries}
        for name, entries in lists.items():
            for entry in entries:
                self._add(plain_code(entry), (name, entry))
        self._sizes = sorted(set(map(len, self._prefixes)))

    def groups_of(self, code: str) -> list[str]:
        hits = [*self._exact.get(code, ())]
        for size in self._sizes:
            hits += self._prefixes.get(code[:size], ())
        hits += [hit for low, high, hit in self._ranges if self._is_between(code, low, high)]
        hits += [hit for pattern, hit in self._patterns if pattern.fullmatch(code)]
        if not hits:
            return []
        self.unused.difference_update(entry for _, entry in hits)
        return list(dict.fromkeys(name for name, _ in hits))

    def _add(self, text: str, hit: tuple[str, str]) -> None:
        low, dots, high = (part.strip() for part in text.partition(".."))
        if dots and low and high:
            qualifier = low[: low.find(":") + 1] if ":" not in high else ""
            low, high = self._spelled(low, hit[1]), self._spelled(qualifier + high, hit[1])
            if (len(low), low) > (len(high), high) or (len(low) != len(high) and not self._are_numbers(low, high)):
                raise InputError(f"The range {hit[1]!r} needs two codes of one kind and length, the lower one first.")
            self._ranges.append((low, high, hit))
        elif self._by_prefix or (text.endswith("*") and text.count("*") == 1):
            self._prefixes[self._spelled(text.removesuffix("*"), hit[1]) if text != "*" else ""].append(hit)
        elif "*" in text:
            self._patterns.append((re.compile(wildcards(text), re.DOTALL), hit))
        else:
            self._exact[text].append(hit)

    def _are_numbers(self, *codes: str) -> bool:
        return not self._by_prefix and all(code.isdecimal() and (code == "0" or code[0] != "0") for code in codes)

    def _is_between(self, code: str, low: str, high: str) -> bool:
        if len(low) != len(high):
            return self._are_numbers(code) and (len(low), low) <= (len(code), code) <= (len(high), high)
        if self._by_prefix:
            return len(code) >= len(low) and low <= code[: len(low)] <= high
        return len(code) == len(low) and low <= code <= high and code.isdecimal() == low.isdecimal()

    def _spelled(self, text: str, entry: str) -> str:
        """An entry in the form that codes have once they are read."""
        if not self._by_prefix:
            return text
        if self._system == "ndc":
            digits = ndc_digits(text)
            if not digits.isdigit():
                raise InputError(f'{entry!r} is not a drug code, such as "0002-0800" or "00002080001".')
            return digits
        version, code = _QUALIFIED.fullmatch(text).groups()  # type: ignore[union-attr]
        code = code.upper()
        if not re.fullmatch(r"[0-9A-Z]+\.?[0-9A-Z]*", code) or (code[0].isalpha() and re.search(r"\.X+$", code)):
            raise InputError(f'{entry!r} is not an ICD code. "I21" covers all of I21.x, and "I21..I23" is a range.')
        return f"icd{version or self._version(code, entry)}:{code.replace('.', '')}"

    def _version(self, code: str, entry: str) -> str:
        if self._system not in DIAGNOSIS_SYSTEMS:
            version = "9" if "." in code else "10" if len(code) > 4 or not code.isdigit() else ""
        elif len(code) < 3:
            version = "9" if code[0] in "0123456789V" else "10"
        elif (shape := icd_version(code)) is None:
            raise InputError(f'{entry!r} is not an ICD diagnosis code. Keep its leading zeros, as in "038.9".')
        else:
            version = shape or self._system.removeprefix("icd")
        if not version:
            raise InputError(f'{entry!r} could be ICD-9 or ICD-10. Write it as "icd9:{entry}" or "icd10:{entry}".')
        return version
