"""The owner's page: a view, in a browser on the same machine, of the Session and API that the CLI uses."""
