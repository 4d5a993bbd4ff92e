"""Who may see the pages."""

from runmeter_web.sessions import sign_in_path as sign_in_path
