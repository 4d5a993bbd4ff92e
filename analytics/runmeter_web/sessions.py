"""Former name."""

from runmeter_server.sessions import sign_in_path as sign_in_path
