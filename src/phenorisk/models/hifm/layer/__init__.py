"""The outcome layer: a regression of all outcomes on the predictors and their factor scores."""
