site_name: samepix
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            inherited_members: [device, dtype, shape, numpy]
            merge_init_into_class: true
            docstring_options:
              warnings: false
nav:
  - index.md
  - Guides:
      - training.md
      - serving.md
      - export.md
      - video.md
      - vlm.md
      - ocr.md
      - mismatch.md
  - Reference:
      - ops.md
      - warps.md
      - inputs.md
      - results.md
      - importers.md
      - models.md
      - executor.md
      - cli.md
      - api.md
      - devices.md
      - contracts.md
      - limits.md
      - benchmarks.md
      - architecture.md
