"""Dumps: text files that list old jobs. They are saved output of sacct, Open XDMoD's logs, and jobcomp files."""
