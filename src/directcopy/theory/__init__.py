"""The paper's linear theory: simulate the matrix flow, and compare it with the closed form.

    setting = Setting(alpha=1, eta=0.15, sigma2=1, delta=0.8)
    simulate(setting).lambda_s    # by integrating dW/dt
    predict(setting).lambda_s     # by Theorem 1

NumPy and SciPy only. The names in `__all__` are public; the modules are internal.
"""

from directcopy.theory.closed_form import Prediction, predict
from directcopy.theory.flow import Flow, simulate
from directcopy.theory.setting import Setting

__all__ = ["Flow", "Prediction", "Setting", "predict", "simulate"]
