"""Text, rows, cells and times, whichever tool they come from. It knows no tool."""
