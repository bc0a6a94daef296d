site_name: cuexplain
site_description: Exact, fast model explanations on GPU and CPU
strict: true

theme:
  name: material
  font: false # so that the pages load nothing from elsewhere
  features: [content.code.copy, navigation.sections, navigation.top, search.highlight]
  palette:
    primary: deep purple

hooks: [ci/manual_pages.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            docstring_style: numpy
            filters: # the second leaves out what only the package's own layers call
              - "!^_"
              - "!^(of|check_logarithm|prepare|read|split|filling|explanation|outputs|model_rows|allowed_error|settings|limit_threads)$"
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

use_directory_urls: false

nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/speed-up-shap.md
      - tutorials/credit-model.md
      - tutorials/gpu-job.md
  - Start here:
      - choosing.md
      - api.md
      - migration.md
      - accelerator.md
  - Shapley values:
      - trees.md
      - models.md
      - wrapped-models.md
      - any-model.md
      - neural-networks.md
      - text-and-images.md
      - backgrounds.md
  - Other methods:
      - effects.md
      - importance.md
      - lime-and-anchors.md
      - counterfactuals.md
  - Results:
      - results.md
      - plots.md
      - decisions.md
  - Production:
      - production.md
      - drift.md
      - command-line.md
      - scaling-out.md
      - spark.md
      - devices.md
      - rapids.md
      - deployment.md
  - Inside:
      - benchmarks.md
      - algorithms.md
      - contributing.md
      - CHANGELOG.md
