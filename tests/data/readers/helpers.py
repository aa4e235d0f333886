import pandas as pd

import bayes_ctmc as bc


def read_panel(source, **options):
    source = pd.DataFrame(source) if isinstance(source, dict) else source
    return bc.read_visits(
        source, **{"subject": "id", "time": "t", "state": "s", "unit": "year", **options}
    )
