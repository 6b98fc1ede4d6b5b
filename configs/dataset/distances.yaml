# @package _global_
defaults:
  - override /projection: none
  - override /rerank: auto
dataset:
  name: distances
  path: null  # a square matrix, or a sparse kNN graph; a list of files is fused
  similarities: false  # true if larger values are closer
  labels: null  # an array, a label per line, a table joined by name, or name:class
  names: null  # a name per line, where the file has none
  cameras: null  # like labels, for re-identification
  name_column: null  # in tables: a heading, or a position from 1
  label_column: null
  header: null  # whether the first row of `path` is a header; null detects it
  decimal: auto  # auto, point or comma
