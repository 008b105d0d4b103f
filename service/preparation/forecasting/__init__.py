"""Preparing a table that holds one or many time series, for a job with `data.forecast`."""
