"""Advice on what a job should request. `advise.py` applies the rules of the other modules."""
