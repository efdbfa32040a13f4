"""The dashboard: a page with no build step, and the loopback server that puts it in front of the HTTP API."""
