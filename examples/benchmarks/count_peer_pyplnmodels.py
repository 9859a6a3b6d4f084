"""Times pyPLNmodels on one table. ``count_speed.py`` runs this in that package's own venv."""

import sys
import time

import numpy as np
import pandas as pd
import torch
from pyPLNmodels import PlnPCA
from scipy.special import gammaln

torch.set_num_threads(1)
Y = pd.read_csv(sys.argv[1], index_col=0).to_numpy(float)
start = time.perf_counter()
model = PlnPCA(Y, rank=int(sys.argv[2])).fit(maxiter=int(sys.argv[3]), tol=1e-9)
seconds = time.perf_counter() - start

# Its own ELBO has other constants, so ours is recomputed from its parameters.
parts = model.coef, model.components, model.latent_mean, model.latent_sqrt_variance
B, C, M, S = (np.asarray(part, float) for part in parts)
Z = B + M @ C.T
cells = Y * Z - np.exp(Z + S**2 @ (C**2).T / 2) - gammaln(Y + 1)
print(f"\n{seconds} {cells.sum() - (M**2 + S**2 - np.log(S**2) - 1).sum() / 2}")
