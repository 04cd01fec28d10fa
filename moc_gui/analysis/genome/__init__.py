"""Analysis steps that need genomic coordinates."""
