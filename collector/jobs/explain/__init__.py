"""Why a job ended, waited or ran slowly. `explanation.py` puts the parts together."""
