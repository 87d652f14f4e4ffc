"""The mathematics: preprocessing, the estimators and the fitted model. No HTTP or storage."""
