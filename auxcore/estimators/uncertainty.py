"""The estimators' uncertainty methods."""


class RegressionUncertainty:
    pass


class ClassificationUncertainty:
    pass
