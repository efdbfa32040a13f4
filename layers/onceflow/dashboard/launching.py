"""Opening the dashboard in the user's browser."""

import html
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def open_in_browser(url: str) -> Iterator[None]:
    """Every local user can read a browser's command line, so a token reaches it by way of a private file."""
    with TemporaryDirectory(prefix="onceflow-") as private:
        if "#" in url:
            redirect = Path(private, "dashboard.html")
            redirect.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">')
            url = redirect.as_uri()
        webbrowser.open(url)
        yield
