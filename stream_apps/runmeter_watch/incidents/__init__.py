"""Findings, gathered into one incident for each cause."""
