"""jobspool's web view as an Open OnDemand app. bin/python chooses the installation and the config."""

from jobspool.wsgi import application

__all__ = ["application"]
