"""The one turn that every front end runs."""
