"""The jobspool application, one sub-package a capability."""
