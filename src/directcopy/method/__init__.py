"""The paper's method: its predictors, losses and two networks, and its theorems as tools.

Each equation stands in one file, under the paper's symbols:

    predictors.py   DirectSet(α), DirectCopy and DirectPred: W_p is set from the correlation matrix F
    losses.py       the losses between a prediction and its target
    siamese.py      the online and the target network
    views/          the random views of an image
    spectral.py     the linear algebra of F
    adapter.py      Theorem 1: what a linear network learns, in closed form
    ridge.py        Theorem 3: ridge regression from few labels
"""
