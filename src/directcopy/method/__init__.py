"""The paper's method: its predictors, losses and two networks, and its theorems as tools.

Each equation stands in one file, under the paper's symbols. z is the online output f_θ(x₁) for one view, and
t the target's output for the other. `training/step.py` puts them together, and `theory/` simulates them.

    predictors.py   F ← μ F + (1 − μ) E[z zᵀ] and W_p = F^α / ‖F^α‖ + ε I: DirectSet, DirectCopy, DirectPred
    losses.py       ‖ W_p z / ‖W_p z‖ − sg(t / ‖t‖) ‖², and the losses of later work
    siamese.py      the online network θ, and the target network θ_a ← τ θ_a + (1 − τ) θ
    views/          the random views x₁ and x₂ of an image
    spectral.py     F^α and ‖F‖
    adapter.py      Theorem 1: what a linear network learns, in closed form
    ridge.py        Theorem 3: ridge regression from few labels
"""
