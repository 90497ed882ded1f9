"""The record types, the validation of records, and the rules for finding duplicates."""
