"""What is planted in the simulated extract. The figures are plausible, not estimates from any real hospital."""

OLDER_FROM = 65

# Log-odds of having the phenotype at the age of 60, and their rise for each decade.
PHENOTYPES = {
    "cardiometabolic": (-1.4, 0.35),
    "frail": (-2.3, 0.85),
    "cardiopulmonary": (-1.8, 0.25),
    "malignant": (-1.9, 0.15),
    "addiction": (-2.0, -0.3),
}
# Phenotype, ICD-9-CM code, ICD-10-CM code, and the drug given for it.
CONDITIONS = {
    "hypertension": ("cardiometabolic", "401.9", "I10", "lisinopril"),
    "diabetes": ("cardiometabolic", "250.00", "E11.9", "metformin"),
    "obesity": ("cardiometabolic", "278.00", "E66.9", "orlistat"),
    "peripheral vascular disease": ("cardiometabolic", "443.9", "I73.9", "cilostazol"),
    "kidney disease": ("cardiometabolic", "585.9", "N18.9", "sevelamer"),
    "dementia": ("frail", "290.40", "F01.50", "donepezil"),
    "Parkinson's disease": ("frail", "332.0", "G20", "levodopa"),
    "weight loss": ("frail", "783.21", "R63.4", "megestrol"),
    "hypothyroidism": ("frail", "244.9", "E03.9", "levothyroxine"),
    "hemiplegia": ("frail", "342.90", "G81.90", "baclofen"),
    "COPD": ("cardiopulmonary", "496", "J44.9", "tiotropium"),
    "pulmonary hypertension": ("cardiopulmonary", "416.0", "I27.0", "sildenafil"),
    "heart failure": ("cardiopulmonary", "428.0", "I50.9", "furosemide"),
    "atrial fibrillation": ("cardiopulmonary", "427.31", "I48.91", "warfarin"),
    "aortic stenosis": ("cardiopulmonary", "424.1", "I35.0", "metoprolol"),
    "colon cancer": ("malignant", "153.9", "C18.9", "capecitabine"),
    "metastases": ("malignant", "197.7", "C78.7", "morphine"),
    "anaemia": ("malignant", "280.9", "D50.9", "ferrous sulfate"),
    "thrombocytopenia": ("malignant", "287.5", "D69.6", "romiplostim"),
    "lymphoma": ("malignant", "202.80", "C85.90", "rituximab"),
    "alcohol dependence": ("addiction", "303.90", "F10.20", "naltrexone"),
    "opioid dependence": ("addiction", "304.00", "F11.20", "buprenorphine"),
    "cirrhosis": ("addiction", "571.5", "K74.60", "lactulose"),
    "depression": ("addiction", "311", "F32.9", "sertraline"),
    "HIV": ("addiction", "042", "B20", "tenofovir"),
}
# Drugs that are typical of each phenotype, but go with none of its conditions in particular.
UNLINKED_DRUGS = (
    ("aspirin", "atorvastatin", "ezetimibe", "allopurinol"),
    ("vitamin D", "alendronate", "senna", "melatonin"),
    ("oxygen", "prednisolone", "varenicline", "spironolactone"),
    ("ondansetron", "dexamethasone", "filgrastim", "omeprazole"),
    ("thiamine", "folic acid", "naloxone", "gabapentin"),
)

# Every tuple of five weights below follows the order of PHENOTYPES.
# Median, spread on the log scale, and weights.
LABS = {
    "bmi": (26.5, 0.12, (1.8, -1.0, 0.0, -0.7, 0.0)),
    "albumin": (4.1, 0.06, (0.0, -1.8, 0.0, -1.2, -1.2)),
    "haemoglobin": (13.6, 0.07, (0.0, -0.7, 0.5, -2.0, -0.5)),
    "creatinine": (0.9, 0.18, (1.2, 0.0, 0.8, 0.0, 0.0)),
    "hba1c": (5.5, 0.08, (2.2, 0.0, 0.0, 0.0, 0.0)),
    "bicarbonate": (24.5, 0.06, (0.0, 0.0, 1.8, 0.0, 0.0)),
}
# Severity in log-odds, log popularity, and weights.
PROCEDURES = {
    "hernia repair": (-1.0, 1.0, (0.0, -0.3, 0.0, -0.3, 0.0)),
    "cholecystectomy": (-0.6, 0.8, (0.4, -0.3, 0.0, -0.3, 0.3)),
    "joint replacement": (-0.3, 1.0, (0.4, 0.2, -0.2, -0.6, 0.0)),
    "spinal fusion": (0.1, 0.2, (0.0, 0.0, 0.0, -0.2, 0.4)),
    "hip fracture repair": (0.5, -1.2, (0.0, 2.0, 0.0, 0.0, 0.5)),
    "vascular bypass": (0.7, -1.2, (1.6, 0.0, 0.5, 0.0, 0.0)),
    "valve replacement": (0.9, -1.4, (0.0, 0.0, 1.8, 0.0, 0.0)),
    "colectomy": (0.8, -0.6, (0.0, 0.0, 0.0, 2.2, 0.0)),
}
# Intercept, weights below the age OLDER_FROM, and weights from it on.
RISKS = {
    "cardiac": (-4.1, (2.2, 0.1, 1.5, 0.2, 0.3), (0.2, 1.6, 1.5, 0.2, 0.3)),
    "neurological": (-4.1, (0.4, 0.5, 0.2, 0.2, 2.0), (0.3, 2.5, 0.2, 0.2, 0.6)),
    "vascular": (-4.0, (1.3, 0.1, 0.3, 1.6, 0.2), (0.4, 1.0, 0.3, 1.6, 0.2)),
    "pulmonary": (-3.9, (0.3, 0.2, 1.9, 0.5, 1.0), (0.1, 1.4, 1.7, 0.4, 0.4)),
    "death": (-4.9, (0.7, 0.2, 1.0, 2.0, 1.2), (0.2, 2.0, 1.1, 1.7, 0.5)),
}
# Each complication is recorded as: heart attack, delirium, deep vein thrombosis, pneumonia.
COMPLICATIONS = {
    "cardiac": ("410.71", "I21.4"),
    "neurological": ("293.0", "F05"),
    "vascular": ("453.40", "I82.409"),
    "pulmonary": ("486", "J18.9"),
}
CLINIC_RISK_RATIO = 0.4
