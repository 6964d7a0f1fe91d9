"""What `make lab` adds to your own Jupyter settings."""

import os

c = get_config()  # noqa: F821

# An upload to the explorer is one websocket message, and Tornado's own limit is 10 MB.
c.ServerApp.tornado_settings = {"websocket_max_message_size": 1 << 30}
# Not a login shell, which would take .venv off the PATH again.
c.ServerApp.terminado_settings = {"shell_command": [os.environ.get("SHELL", "sh")]}
c.FileContentsManager.preferred_dir = "notebooks"
