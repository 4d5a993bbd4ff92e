"""Show a page to the person at the terminal."""

import os
import sys


def open_if_at_a_desktop(url: str) -> None:
    """With no display, `webbrowser` would start a text browser in the terminal."""
    display = sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if display and sys.stdout.isatty():
        import webbrowser

        webbrowser.open(url)
