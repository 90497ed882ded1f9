"""The application."""

from flask import Flask

from collector.config.site import Site


def create_app(site: Site) -> Flask:
    return Flask(__name__)
