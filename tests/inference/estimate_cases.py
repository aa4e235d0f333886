import json

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import bayes_ctmc as bc

TABLES = ["asthma_seretide", "asthma_fluticasone", "sp2000"]


def load_ctmcd_case(reference, name):
    case = json.loads((reference / "ctmcd.json").read_text())[name]
    counts = bc.read_counts(reference / case["file"], interval=1, unit="week")
    return case, bc.Model(counts, absorbing=case["states"][-1:])


property_settings = settings(max_examples=12, deadline=None, derandomize=True)


tables = st.lists(
    st.lists(st.integers(0, 30), min_size=3, max_size=3), min_size=3, max_size=3
).filter(np.any)
