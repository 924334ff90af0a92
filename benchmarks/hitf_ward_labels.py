"""Drugs that would be expected for diagnoses in the eICU demo.

Model-labelled from the lists of codes and drug names alone, before any fit, with no clinician's review. Do not edit:
the figures in docs/hitf.md rest on this list. A drug is named by the first word of its order, brand names included.
"""

_BROAD_ANTIBIOTICS = (
    "vancomycin vancocin piperacillin zosyn cefepime meropenem ceftriaxone rocephin levofloxacin levaquin"
)
_PRESSORS = "norepinephrine vasopressin phenylephrine dopamine epinephrine"
_INSULINS = "insulin aspart humalog novolog lantus"
_STATINS = "atorvastatin lipitor simvastatin pravastatin"
_ANTIPLATELETS = "aspirin ecotrin bayer clopidogrel plavix ticagrelor"
_BETA_BLOCKERS = "metoprolol lopressor carvedilol coreg atenolol"
_AIRWAY = "albuterol proventil ipratropium atrovent duoneb methylprednisolone solu prednisone advair pulmicort"
_CORONARY = f"{_ANTIPLATELETS} {_STATINS} {_BETA_BLOCKERS} nitroglycerin nitrostat"
_STROKE = f"{_ANTIPLATELETS} {_STATINS} alteplase labetalol nicardipine"
_URINARY = "ceftriaxone rocephin ciprofloxacin levofloxacin levaquin cefepime piperacillin zosyn"

EXPECTED = {
    "038": f"{_BROAD_ANTIBIOTICS} metronidazole flagyl norepinephrine",
    "244": "levothyroxine synthroid",
    "250": f"{_INSULINS} metformin dextrose glucagon glucagen glucose",
    "272": _STATINS,
    "275": "magnesium magox calcium phos",
    "285": "ferrous folic",
    "286": "phytonadione",
    "291": "lorazepam ativan diazepam thiamine folic multivitamin multivitamins dexmedetomidine",
    "308": "haloperidol lorazepam ativan quetiapine dexmedetomidine midazolam versed propofol diprivan",
    "311": "sertraline citalopram trazodone",
    "345": "levetiracetam lorazepam ativan diazepam",
    "401": f"{_BETA_BLOCKERS} amlodipine norvasc lisinopril prinivil losartan hydralazine apresoline labetalol "
    "nicardipine clonidine hydrochlorothiazide nitroprusside",
    "410": f"{_CORONARY} heparin lisinopril prinivil",
    "414": f"{_CORONARY} isosorbide",
    "415": "heparin enoxaparin lovenox warfarin coumadin alteplase",
    "427": "amiodarone diltiazem digoxin metoprolol lopressor warfarin coumadin",
    "428": "furosemide lasix bumex spironolactone carvedilol coreg metoprolol lopressor lisinopril prinivil digoxin",
    "434": _STROKE,
    "436": _STROKE,
    "458": f"{_PRESSORS} midodrine albumin buminate",
    "486": f"{_BROAD_ANTIBIOTICS} azithromycin",
    "491": f"{_AIRWAY} tiotropium azithromycin",
    "493": _AIRWAY,
    "507": "piperacillin zosyn clindamycin metronidazole flagyl vancomycin vancocin meropenem",
    "518": "propofol diprivan fentanyl sublimaze midazolam versed etomidate succinylcholine rocuronium chlorhexidine "
    "dexmedetomidine albuterol proventil ipratropium atrovent duoneb",
    "571": "lactulose spironolactone albumin buminate phytonadione",
    "578": "pantoprazole protonix omeprazole phytonadione",
    "595": _URINARY,
    "599": _URINARY,
    "682": "vancomycin vancocin cefazolin ancef clindamycin piperacillin zosyn",
    "785": f"{_PRESSORS} hydrocortisone vancomycin vancocin piperacillin zosyn",
    "786": "nitroglycerin nitrostat aspirin ecotrin bayer morphine",
    "787": "ondansetron zofran promethazine prochlorperazine metoclopramide reglan",
    "790": _INSULINS,
    "995": f"{_BROAD_ANTIBIOTICS} norepinephrine vasopressin",
}
"""By the first three characters of the ICD-9 code."""

DEVELOPMENT = sorted(EXPECTED)[::2]
"""The diagnoses that may be looked at while choosing a method. The others are only for reporting."""
