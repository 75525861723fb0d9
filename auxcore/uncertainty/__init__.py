"""The maths of error bars, on a `Network` and plain arrays. The estimators wrap it."""
