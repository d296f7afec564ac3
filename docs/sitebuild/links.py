"""Pages link to files as they lie in the repository. This makes those links work on the site."""

import logging
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from sitebuild import ROOT

log = logging.getLogger("mkdocs.hooks.links")
_CODE = r"^ *```(?s:.*?)^ *```|`[^`\n]*`"
_LINK = r"\[(?P<text>[^\[\]]*)\]\((?P<path>[^\s():#]+)(?P<fragment>#[^\s()]*)?\)"


def relink(markdown: str, source: Path, published: Mapping[Path, str], source_url: str | None) -> str:
    """A path that starts with a slash is from the project's root, as on GitHub."""

    def replace(link: re.Match[str]) -> str:
        if link["path"] is None:
            return link[0]
        target = ((ROOT if link["path"].startswith("/") else source.parent) / link["path"].lstrip("/")).resolve()
        if target / "README.md" in published:
            target /= "README.md"
        if target in published:
            address = posixpath.relpath(published[target], posixpath.dirname(published[source]) or ".")
        elif not (target.exists() and target.is_relative_to(ROOT)):
            log.warning("%s links to %s, which isn't in the project", source.relative_to(ROOT), link["path"])
            return link["text"]
        elif source_url:
            address = f"{source_url}/{target.relative_to(ROOT).as_posix()}"
        else:
            return link["text"]
        return f"[{link['text']}]({address}{link['fragment'] or ''})"

    return re.sub(f"{_CODE}|{_LINK}", replace, markdown, flags=re.MULTILINE)
