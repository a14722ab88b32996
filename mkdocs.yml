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
      - migrating.md
      - vlm.md
      - video.md
      - serving.md
      - scale.md
      - checking.md
      - identify.md
      - ocr.md
  - Pipelines:
      - ops.md
      - inputs.md
      - results.md
      - filters.md
      - warps.md
  - Importers:
      - importers/README.md
      - importers/transformers.md
      - importers/timm.md
      - importers/open_clip.md
      - importers/torchvision.md
      - importers/mmdeploy.md
      - importers/paddleocr.md
      - importers/ultralytics.md
  - Models:
      - models.md
      - export.md
      - executor.md
  - Look-up:
      - cli.md
      - reference.md
      - devices.md
      - cuda.md
      - contracts.md
      - limits.md
      - benchmarks.md
      - architecture.md
