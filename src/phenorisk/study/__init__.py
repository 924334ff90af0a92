"""A whole study from one file: each command of the command line is one call here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from phenorisk.study.demo import run_demo as run_demo
    from phenorisk.study.extract_cohort import write_cohort as write_cohort
    from phenorisk.study.init import init_study as init_study
    from phenorisk.study.plan import check_study as check_study
    from phenorisk.study.run import run_study as run_study
    from phenorisk.study.score import score_table as score_table
    from phenorisk.study.validate import validate_model as validate_model

# Lazy, so that writing a study file does not wait for the models and Matplotlib to load.
_MODULES = {
    "check_study": "plan",
    "init_study": "init",
    "run_demo": "demo",
    "run_study": "run",
    "score_table": "score",
    "validate_model": "validate",
    "write_cohort": "extract_cohort",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
