"""Writers of exported files: CSV, TSV, HTML, AnnData and MuData."""
