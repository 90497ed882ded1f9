"""The release, as records and the package carry it."""

VERSION = "0.1.0"
