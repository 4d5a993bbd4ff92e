"""Talend's stats, log and meter rows."""
