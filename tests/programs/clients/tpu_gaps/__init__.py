"""The scenarios that README.md lists, which run inside a sandbox."""
