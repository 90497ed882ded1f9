"""Is it running, what is missing and why, and is the set-up right?"""
