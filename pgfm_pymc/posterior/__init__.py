"""What users do with draws. Everything here takes a `pm.sample` result or a fitted estimator."""
