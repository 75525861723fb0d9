"""The maths of error bars, on a `Network` and NumPy alone. The estimators wrap it."""
