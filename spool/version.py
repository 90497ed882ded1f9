"""The release number, which is written into the package and into every record that jobspool makes."""

VERSION = "0.2.0"
