"""Detection of rare cell types. Start reading at `detection`."""
