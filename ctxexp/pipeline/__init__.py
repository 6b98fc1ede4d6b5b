"""The wiring of the stages, shared by every front end."""
