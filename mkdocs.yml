site_name: steel_jax
site_description: A differentiable rigid-body simulator in JAX
site_dir: build/site
use_directory_urls: false # so that the pages open from disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md]

nav:
  - Home: index.md
  - Installing: install.md
  - Tutorial: tutorial.md
  - Guide:
      - simulating.md
      - mechanics.md
      - viewing.md
      - mjcf.md
      - urdf.md
      - extending.md
      - collision.md
      - sensors.md
      - gradients.md
      - identification.md
      - files.md
      - learning.md
      - training.md
      - devices.md
      - mjx.md
      - newton.md
  - Reference:
      - api.md
      - options.md
      - equations.md
      - accuracy.md
      - performance.md
      - limits.md
      - CHANGELOG.md
  - Internals:
      - compiler.md
      - code.md

theme:
  name: readthedocs
  highlightjs: false # Pygments colours the code, and needs no network
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks.py:PublicNames]
            docstring_style: google
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false, returns_named_value: false }
            filters: ["!^_"]
            inherited_members: [replace]
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
