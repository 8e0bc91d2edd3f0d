site_name: pyro_ops
site_dir: build/site
use_directory_urls: false  # so that the pages open from a folder, without a server
hooks: [docs/site_hooks.py]
exclude_docs: |
  /site_hooks.py
  __pycache__/
not_in_nav: |
  results/*
  repository/
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from another site

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            inherited_members: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_options: {warnings: false}

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - your-data.md
      - choosing.md
  - Jobs:
      - design-studies.md
      - optimising.md
      - fidelity.md
      - inference.md
      - shapes.md
      - remeshed-studies.md
      - grids.md
      - records.md
      - physics.md
      - your-own-network.md
      - nuts.md
      - images.md
      - your-own-model.md
  - Methods:
      - error-bars.md
      - kernel-model.md
      - deeponet.md
      - fno.md
      - sde-networks.md
      - objective.md
      - priors.md
  - In use:
      - diagnostics.md
      - deploying.md
      - large-data.md
      - sweeps-and-scale.md
  - Reference:
      - results.md
      - commands.md
      - python.md
      - model-file.md
      - architecture.md
