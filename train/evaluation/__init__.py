"""Metrics, confidence intervals, input ablation and the promotion gate."""
