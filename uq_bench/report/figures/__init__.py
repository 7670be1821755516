"""Figures, rendered as PDF for papers and as PNG for the HTML page."""
