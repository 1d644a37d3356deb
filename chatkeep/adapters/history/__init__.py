"""The drop-in for `RunnableWithMessageHistory`, and threads as chat histories."""
