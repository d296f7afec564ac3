"""What MkDocs calls while it builds the site."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

from sitebuild import ROOT, includes, links


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The README, the changelog and the specification are part of the site, though they live outside docs/."""
    for path in (*ROOT.glob("spec/*.md"), *ROOT.glob("spec/json/*.json")):
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    for page, name in (("index.md", "README.md"), ("changelog.md", "CHANGELOG.md")):
        files.append(File.generated(config, page, abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    published = {
        Path(file.abs_src_path): file.src_uri
        for file in files
        if file.abs_src_path and file.inclusion is not InclusionLevel.EXCLUDED
    }
    source = Path(page.file.abs_src_path or "")
    return links.relink(includes.expand(markdown), source, published, config.extra["source_url"])
