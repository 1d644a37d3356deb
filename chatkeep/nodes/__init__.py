"""The graph's nodes, one to a file, with the state and the settings that they share."""
