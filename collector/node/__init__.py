"""Sampling the machine that we run on."""
