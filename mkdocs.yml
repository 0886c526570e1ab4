site_name: marl-offline
site_description: Offline multi-agent reinforcement learning in PyTorch
use_directory_urls: false # so that site/index.html opens without a server
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Home: index.md
  - Getting started:
      - From logs to a deployed team: tutorial-deploy.md
      - From an idea to a paper's table: tutorial-paper.md
      - Choosing a method: choosing.md
  - Data:
      - Datasets: data.md
      - Your own logs: own-logs.md
      - Public datasets: public-data.md
      - Wins, costs and other figures: metrics.md
  - Training:
      - Training: training.md
      - Algorithms: algorithms.md
      - ICQ's equations in the code: icq-equations.md
      - Learning inside a model: world-model.md
      - Networks: networks.md
      - Learning online: online.md
  - Evaluating and shipping:
      - Environments: environments.md
      - Built-in tasks: tasks.md
      - Sweeps and reports: sweeps.md
      - From logs to a decision: decisions.md
      - Deployment: deployment.md
  - Measurements:
      - The suite: suite.md
      - SMAClite: smaclite.md
      - Cross-check: cross-check.md
      - Exact answers on small tasks: studies.md
      - Performance: performance.md
  - Reference:
      - Python: python.md
      - API reference: api.md
      - Options: options.md
      - Architecture: architecture.md
      - Glossary: glossary.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would come from another host
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark colours}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light colours}
extra_css: [theme/extra.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [docs/theme/repository_links.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null # the docstrings are plain prose
            filters: ["!^_"]
            heading_level: 3
            line_length: 80
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_symbol_type_heading: true
            signature_crossrefs: true
