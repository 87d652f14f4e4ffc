"""The estimator contract: base classes, `Capabilities`, `FitInput` and `FitResult`."""
