site_name: errandry
site_description: A specification, an embeddable engine and a conformance kit for sub-agents in chat bots
site_url: !ENV [SITE_URL, null]
use_directory_urls: false  # so that the pages also open straight from the disk
watch: [README.md, CHANGELOG.md, spec]
exclude_docs: |
  *.py
  /sitebuild/
  /tests/
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the default comes from a CDN
  icon:
    logo: material/source-branch
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light}

extra:
  source_url: !ENV [SOURCE_URL, null]  # where files that aren't pages can be read; without it they aren't linked
extra_css: [assets/site.css]
extra_javascript: [assets/stepper.js]
hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [spec, statemachines, reference, conformance]
          options:
            heading_level: 3
            preload_modules: [errandry_spec]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - pymdownx.highlight
  - pymdownx.snippets: {base_path: !relative $config_dir, check_paths: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start:
      - Overview: index.md
      - quickstart.md
      - limits.md
      - deployment.md
  - How to:
      - Build a bot:
          - how-to/embed.md
          - how-to/frameworks.md
          - how-to/own-runner.md
          - how-to/delegate.md
          - how-to/named-agents.md
          - how-to/telegram.md
          - how-to/terminal-chat.md
      - Run it:
          - how-to/start-and-stop.md
          - how-to/operate.md
          - how-to/back-up.md
          - how-to/telemetry.md
          - how-to/remote-nodes.md
          - how-to/temporal.md
      - Implement the spec:
          - how-to/write-an-executor.md
          - how-to/run-the-kit.md
          - how-to/check-a-trace.md
  - Specification:
      - Overview: spec/README.md
      - spec/models.md
      - Machines:
          - Run: spec/run.md
          - Task: spec/task.md
          - Lease and inbox: spec/lease.md
          - Session and /stop: spec/session.md
          - Rules between them: spec/rules.md
      - spec/outbox.md
      - spec/lanes.md
      - spec/cancellation.md
      - spec/continuations.md
      - spec/tools.md
      - spec/delegation.md
      - spec/executors.md
      - spec/wire.md
      - spec/events.md
      - spec/journal.md
      - spec/codes.md
      - spec/security.md
      - spec/versioning.md
      - spec/rationale.md
      - spec/requirements.md
  - Reference:
      - reference/api.md
      - reference/configuration.md
      - reference/cli.md
      - redaction.md
      - changelog.md
  - Evidence:
      - coverage.md
      - model-checking.md
      - fault-testing.md
      - benchmarks.md
  - Contributing: architecture.md
