"""The models. Each has its maths on arrays, and a thin estimator."""
