"""Readers of auxiliary files: cell tables, sample sheets, gene lists, genomes and motifs."""
