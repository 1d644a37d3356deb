"""Moving in from `RunnableWithMessageHistory`: the drop-in, the importers, and the way back out."""
