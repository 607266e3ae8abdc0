"""Metrics, intervals, calibration and routing: arrays in, numbers out."""
