"""Draws figures with matplotlib, sized for a paper and with text that stays text in a PDF or SVG."""
