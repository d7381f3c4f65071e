"""The fit with no privacy at all: every row in one process."""

import sys

import pandas as pd
import statsmodels.api as sm

frame = pd.read_csv(sys.argv[1])
print(sm.OLS(frame.y, sm.add_constant(frame.drop(columns="y"))).fit().bse)
