# @package _global_
defaults:
  - override /projection: none
  - override /rerank: auto
  - override /feature: dinov2
dataset:
  name: folder
  path: null  # images at any depth, or Parquet with an image column
  labels: null  # an array, a label per line, a table joined by name, or name:class
  labels_from: auto  # without a file: auto, top or parent (subdirectories), reid (file names), none
  cameras: null  # like labels, for re-identification
  queries: null  # a directory or one image; lists then contain gallery items only
  query_labels: null
  query_cameras: null
  judgements: null  # each query's easy, hard and junk items, or qrels: JSON or a table
  skip_unreadable: false  # true skips and logs the files that do not decode
  name_column: null  # in tables: a heading, or a position from 1
  label_column: null
