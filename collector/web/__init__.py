"""The web view: a read-only WSGI application that shows what its Unix account can read."""
