"""The aggregate query (filter, group, measure) over rollups, behind `stats`, `cost`, `compare` and problems.

Import it only when it is needed, since it loads NumPy.
"""

import os

# Nothing here multiplies matrices, and starting a thread for each core would double the time that NumPy takes to load.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
