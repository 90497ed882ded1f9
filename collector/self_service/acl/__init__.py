"""The ACLs of the self-service directories, read and written as extended attributes."""
