"""Chromatin methods: peak-to-gene links, motif analysis and fragment quality control."""
