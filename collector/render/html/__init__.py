"""HTML pages that open with no network. Importing any of these modules needs the extra `html`."""
