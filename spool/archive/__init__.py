"""The archive on disk: the parts, manifests and journal of sealed hours."""
