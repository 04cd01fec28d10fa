"""Analysis steps that find and describe rare groups."""
